"""Encodings, compression, JSON documents and YAML."""

import bz2
import gzip
import lzma
from contextlib import suppress

import pytest
import zstandard

from touchstone_core.errors import UserError
from touchstone_core.reading import parse_json, parse_yaml, read_text

TEXTS = [
    "净利润同比增长12.5%，央行宣布降息。\n第二行\n",
    "predict,label\na,中性",
    "It’s the “bank” – 银行\n",
    "臺灣銀行獲利成長\n",
]
PACKERS = [gzip.compress, bz2.compress, lzma.compress, zstandard.compress]


@pytest.fixture
def decode(tmp_path):
    def read(data, name="f.txt", **options):
        (tmp_path / name).write_bytes(data)
        return read_text(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030"]
)
def test_every_encoding_and_line_end_gives_the_same_text(decode, text, encoding):
    for end in ("\n", "\r\n", "\r"):
        assert decode(text.replace("\n", end).encode(encoding)) == text


def test_the_first_chinese_may_come_late_and_across_chunks(decode):
    text = "x" * (2**19 - 1) + "\n" + "a央行宣布降息\n" * 60_000
    for encoding in ("gb18030", "utf-8"):
        assert decode(text.replace("\n", "\r\n").encode(encoding)) == text


@pytest.mark.parametrize(
    "second_line",
    [
        "净利润".encode() + b"\xff" + "同比增长".encode(),
        "净利润".encode()[:-1] + b" x",
        "中".encode()[:-1] + b" x",
        "净利润同比增长".encode("gb18030") + b"\xff",
        "Pörssi écarté".encode("latin-1"),
        "it’s the bank’s".encode("cp1252"),
        "これは日本語です".encode("shift_jis"),
        "It’s the bank’s".encode() + b"\xff",
    ],
)
def test_bytes_that_fit_no_encoding_are_an_error_and_never_mojibake(decode, second_line):
    with pytest.raises(UserError, match=r"f\.txt, line 2: .*UTF-8"):
        decode(b"first\n" + second_line + b"\nthird\n", "f.txt")


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("cp1252", ["Größe", "Müller", "São Paulo", "€5", "Größe Maße Füße", "Société Générale", "año"]),
        ("big5", ["中性", "正面", "股價上漲", "臺灣銀行獲利成長", "中央銀行今天下午宣布一項新的政策"]),
        ("euc_kr", ["중립", "긍정", "안녕하세요", "삼성전자 주가 상승", "한국은행이 기준금리를 인하했다"]),
    ],
)
def test_other_encodings_are_read_right_or_refused(decode, encoding, texts):
    for text in [*texts, *(f"predict,label\n{text},1\n" for text in texts)]:
        with suppress(UserError):
            assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("积极", "gb18030"),
        ("中央銀行今天下午宣布一項新的政策", "big5hkscs"),
        ("한국은행이 기준금리를 인하했다", "cp949"),
        ('<meta charset="windows-1252">Größe', "cp1252"),
        ('<meta charset="iso-8859-1">Größe', "iso8859-1"),
    ],
)
def test_an_encoding_that_is_not_unicode_is_named_once(decode, capsys, text, encoding):
    assert decode(text.encode()) == decode(text.encode(encoding)) == decode(text.encode(encoding)) == text
    [message] = capsys.readouterr().err.splitlines()
    assert message.endswith(f"f.txt is not Unicode, and is read as {encoding}.")


def test_an_assumed_encoding_applies_only_where_the_bytes_leave_doubt(decode):
    for encoding in ("latin-1", "utf-8"):
        assert decode("Pörssi écarté".encode(encoding), assume="latin-1") == "Pörssi écarté"


@pytest.mark.parametrize("pack", PACKERS)
def test_compressed_files_are_read_whole_or_refused(tmp_path, pack):
    path = tmp_path / "misnamed.txt"
    path.write_bytes(pack("一\r\n".encode()) + pack("二\r\n".encode()))
    assert read_text(path) == "一\n二\n"
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(UserError, match="cut short"):
        read_text(path)


def test_what_is_not_a_text_file_is_named(tmp_path):
    (tmp_path / "a").write_text("version https://git-lfs.github.com/spec/v1\n")
    for path, cause in [(tmp_path / "a", "LFS"), (tmp_path / "b", "does not exist"), (tmp_path, "directory")]:
        with pytest.raises(UserError, match=cause):
            read_text(path)


def test_yaml_keeps_text_as_text():
    words = ["no", "on", "001", "0x1F", "12:30", "24:00:00", "2024-01-02", "NaN", ".inf", "1_2", "="]
    assert parse_yaml(f"[{', '.join(words)}]", "c") == words
    assert parse_yaml("[1e-5, -3, 2.5, 1_000, true, null]", "c") == [1e-5, -3, 2.5, 1000, True, None]
    assert parse_yaml("a: &a {x: 1, y: 2}\nb: {<<: *a, x: 3}", "c")["b"] == {"x": 3, "y": 2}


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 20))


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_yaml, "a: 1\nb: 2\na: 3", "line 3: 'a' is set twice"),
        (parse_yaml, "a:\n\tb: 1", r"'\\t'.* line 2"),
        (parse_yaml, "a:\n  b:\xa01", "line 2: a space is no-break"),
        (parse_yaml, "a: 1\nb: c: d", "line 2"),
        (parse_yaml, "a: [1\nb: 2", "line 1"),
        (parse_yaml, "a: \0", "character #x0000"),
        (parse_yaml, "a: !!python/name:os.getcwd ''", "tag.*line 1"),
        (parse_yaml, "a: !!int x", "int"),
        (parse_yaml, "a: &a [*a]", "over the limit"),
        (parse_yaml, BOMB, "over the limit"),
        (parse_yaml, "[" * 200 + "]" * 200, "over the limit"),
        (parse_yaml, "[" * 5000, "depth"),
        (parse_json, '{"a": 1,\n"b": }', "not valid JSON.*line 2"),
        (parse_json, '{"a": 1, "a": 2}', "appears twice"),
        (parse_json, "[" * 100_000, "depth"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_mistakes_are_named(parse, text, message):
    with pytest.raises(UserError, match=f"(?s)^config.*{message}"):
        parse(text, "config")
