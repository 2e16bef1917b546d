from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.corpus import chinese, english
from touchstone_data_prep.corpus.clean.personal_data import mask_personal_data
from touchstone_data_prep.corpus.clean.quality import is_too_short, language_of, quality_fault
from touchstone_data_prep.corpus.clean.repairs import clean_text
from touchstone_data_prep.corpus.read.markup import markup_text


def clean(text):
    return clean_text(text, Counter())


@pytest.mark.parametrize(
    ("dirty", "expected"),
    [
        ("Ratesâ€”as everâ€”fell. Itâ€™s â€œfineâ€ now.", "Rates—as ever—fell. It’s “fine” now."),
        ("The FedNowâ„ Service in ZÃ¼rich", "The FedNow℠ Service in Zürich"),
        ("SupervisionÂ & Enforcement", "Supervision & Enforcement"),
        ("净利润增长".encode().decode("latin-1"), "净利润增长"),
        ("AT&amp;T&nbsp;rose\u200b 5%\r\n\r\n\r\n\r\nR&D; fell", "AT&T rose 5%\n\nR&D; fell"),
        ("# 标题\n\n<!-- INFO END -->\n\n正文。", "# 标题\n\n正文。"),
        ("a guest @-@ starring role for 1 @,@ 200 days", "a guest-starring role for 1,200 days"),
        ("目录\n一、货币总量平稳增长..................1\n正文。", "目录\n正文。"),
        ("Skip to content\nHome\nAbout Us\nSearch\nOpening Remarks\nGood day.", "Opening Remarks\nGood day."),
        ("Profit <b>rose</b> \x1b[32m5%\x1b[0m.", "Profit rose 5%."),
        ("<p>Profit <b>rose</b>.</p><p>Costs fell.</p>", "Profit rose.\n\nCosts fell."),
        ("2019\x962020, it\x92s 12\x1f34", "2019–2020, it’s 12 34"),
        ("<p>Sales of 1,200<sup>1</sup> on the 1<sup>st</sup></p>", "Sales of 1,200^1 on the 1st"),
        ("<p><sup>1</sup>2020 was 5<span style='vertical-align:super'>2</span></p>", "1 2020 was 5^2"),
        (
            "报告期内，公司的营业收入分别为１２０\n１３５万元。",
            "报告期内，公司的营业收入分别为１２０ １３５万元。",
        ),
        ("|a|b|\n|x<br>y|1<br>2|\n|p<br>q|3|", "|a|b|\n|x y|1 2|\n|p q|3|"),
        (
            "<p align=center>Acme</p>\n\n# Results\nif a <b then\n<table><tr><td>Sales</td><td>12</td></tr>"
            "<tr><td>Cost</td><td>7</td></tr></table>\n\n- one\n- two",
            "Acme\n\n# Results\nif a <b then\n\nSales | 12\nCost | 7\n\n- one\n- two",
        ),
    ],
)
def test_dirt_is_removed(dirty, expected):
    assert clean(dirty) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Un café « très » chaud à São Paulo, IRMÃ E MÃE.",
        "Bonds&notes; loans",
        "项目，含税金额合计\t1,200\t1,100\n营业成本\t800\t700",
        "Margin < 5% and growth > 3%; use <br> for a line break.",
        "Net sales..............412\nCost of sales.......... 280\n营业收入………………412",
        "一、货币总量平稳增长\n二、金融机构存款增长有所放缓\n三、金融机构贷款平稳较快增长",
        "项目 | 本期金额，含税金额合计 | 上期\n营业收入合计 | 1,234 | 1,100",
        "排名\n1\n甲银行\n2\n乙银行\n3\n丙银行\n4\n丁银行",
        "\n\n".join(f"{year}\n\n{english(year)}" for year in range(2015, 2022)),
    ],
)
def test_clean_text_is_left_alone(text):
    assert clean(text) == text


def test_chinese_lines_are_joined_across_a_page_break_but_not_into_headings():
    paragraphs = [chinese(seed, 600) for seed in range(3)]
    lines = []
    for number, paragraph in zip("一二三", paragraphs, strict=True):
        lines += [
            f"{number}、市场运行情况",
            *(paragraph[at : at + 29] for at in range(0, len(paragraph), 29)),
        ]
    pages = [
        "\n".join(["季度报告", *lines[at : at + 14], "", str(at // 14 + 1)])
        for at in range(0, len(lines), 14)
    ]
    cleaned = clean("\n".join(pages))
    assert cleaned.replace("\n", "") == "".join(lines)
    assert all(line.endswith(("。", "情况")) for line in cleaned.split("\n"))
    assert cleaned.count("、市场运行情况\n") == 3


def test_figures_at_a_wrap_stay_apart():
    assert (
        clean("报告期内，公司的营业收入分别为 120\n135 万元。")
        == "报告期内，公司的营业收入分别为 120 135万元。"
    )


def test_running_headers_go_and_figures_at_page_edges_stay():
    bodies = [f"{english(page, 24)}\nTotal {page * 37 + 100}" for page in range(6)]
    pages = [f"Annual Report 2020\n{body}\nPage {number} of 6" for number, body in enumerate(bodies, 1)]
    assert clean("\f".join(pages)) == "\n".join(bodies)


def test_a_web_page_keeps_its_article_and_its_tables():
    page = """<html><head><title>Site</title><style>p {}</style></head><body class="has-sidebar">
    <header><a href="/">Home</a></header><nav>About us</nav><script>track()</script>
    <ul><li><a href="a">News</a></li><li><a href="b">Jobs</a></li><li><a href="c">Help</a></li></ul>
    <div class="has-sidebar"><h1>Results</h1><p>Profit rose
    in <a href="x">Europe</a> during the year, and costs fell.</p>
    <table><tr><td>Loss</td><td></td><td>$</td><td>(1,204</td><td>)</td></tr>
    <tr><td>Sales</td><td></td><td colspan=2>7.5</td></tr></table></div>
    <div class="cookie-bar">Accept</div><footer>Copyright</footer></body></html><p>Appendix.</p>"""
    assert markup_text(page, Counter()) == (
        "Results\n\nProfit rose in Europe during the year, and costs fell.\n\n"
        "Loss | $(1,204)\nSales | 7.5\n\nAppendix."
    )


@pytest.mark.parametrize("tag", ["<font size=2>", "<div>", "<span>"])
def test_tags_that_never_close_lose_no_text(tag):
    page = "<html><body>" + "".join(f"{tag}word{number} " for number in range(3000))
    assert markup_text(page, Counter()).split() == [f"word{number}" for number in range(3000)]


def test_an_edgar_filing_loses_its_wrapper_and_attachments():
    filing = (
        "<SEC-DOCUMENT>1.txt\n<SEC-HEADER>CIK: 1</SEC-HEADER>\n<DOCUMENT>\n<TYPE>8-K\n<TEXT>\nSales rose.\n"
        "<TABLE>\n<S>Net<C> 5\n</TABLE>\n</TEXT></DOCUMENT>"
        "<DOCUMENT><TEXT>\nbegin 644 logo.gif\nM1TE&\n</TEXT>"
    )
    assert markup_text(filing, Counter()).split() == ["Sales", "rose.", "Net", "5"]


PIECES = [
    "<p>",
    "</p>",
    "<tr>",
    "<td>",
    "<pre>",
    "<nav>",
    "<!--",
    "<html>",
    "&#1;",
    "&#xFFFF;",
    "\f",
    "\n",
    "\n1\n",
]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, "â€", "Â ", "利润，", "\0", "电话 010-"]) | st.text(max_size=5)))
def test_no_text_breaks_the_steps(pieces):
    for text in ("".join(pieces), markup_text("".join(pieces), Counter())):
        cleaned = mask_personal_data(clean(text), Counter())
        assert not set(cleaned) & set("\0\r\f")
        assert language_of(cleaned) in ("en", "zh", "other")
        assert quality_fault(cleaned) in (None, "garbled", "mostly symbols", "repetitive")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Write to ir.desk+1@mail.example.com.", "Write to [EMAIL]."),
        ("邮箱ir@example.cn，欢迎来信", "邮箱[EMAIL]，欢迎来信"),
        ("Offices: (202) 555-0143, 202-555-0144, +1-202-555-0145.", "Offices: [PHONE], [PHONE], [PHONE]."),
        ("Tel: +44 20 7946 0958", "Tel: [PHONE]"),
        ("地址北京 010-55501234 传真：（010）55501235", "地址北京 [PHONE] 传真：[PHONE]"),
        ("手机号码：13800138000、13900139000。", "手机号码：[PHONE]、[PHONE]。"),
        ("请联系王先生 13800138000 办理", "请联系王先生 [PHONE] 办理"),
        ("如有疑问请拨138 0013 8000", "如有疑问请拨[PHONE]"),
        ("股东11010519491231002X持股", "股东[ID]持股"),
        ("身份证号：110105194912310021", "身份证号：[ID]"),
        ("电话：１３８００１３８０００", "电话：[PHONE]"),
        ("电话 55501234，Mobile: 07700 900123", "电话 [PHONE]，Mobile: [PHONE]"),
        ("Call us at 202 555 0143", "Call us at [PHONE]"),
        ("SSN 078-05-1120", "SSN [ID]"),
    ],
)
def test_personal_data_is_masked(text, expected):
    assert mask_personal_data(text, Counter()) == expected


@pytest.mark.parametrize(
    "text",
    [
        "营业收入13800138000元，总股本 13800138000 股",
        "资产总计 | 13800138000 | 15,912,345,678.90",
        "手机业务收入 13800138000",
        "电话13800138000元",
        "Mobile 120 135 150\nTelephone | 1200 1350 1500\nTelephone 95 120 135\nCall 1500 1600",
        "张先生 12000000 15.2%，财政划拨 50000000，手机 | 123456789 | 微信 1300000000",
        "Revenue 202 555 1430 and (202) 555 1,430",
        "Range 100-2500, fiscal 2019-2020, filed 2021-03-04, code 600519",
        "conference call on 2021-03-04; mobile 2018 2019 2020",
        "Accession 0000950117-01-501696, EIN 77-0191793, ISBN 962-04-2376-3",
        "余额110105194912310021",
        "Sold 500 shares @ 12.50 and 3.1415926535",
    ],
)
def test_figures_are_not_masked(text):
    assert mask_personal_data(text, Counter()) == text


TABLE = "\n".join(f"{2000 + row} | {row * 7919 % 9973:,}.5 | ({row * 31 % 97}.2%) | $ -" for row in range(40))


@pytest.mark.parametrize(
    ("text", "language"),
    [
        (english(1), "en"),
        (chinese(1), "zh"),
        (TABLE, "en"),
        ("\n".join(f"{row} | " + "0.00 | " * 80 for row in range(40)), "en"),
        ("".join(f"│项目{row}│{row * 7}│－│－│－│\n├──┼──┼──┼──┼──┤\n" for row in range(20)), "zh"),
        ("Acme LLC | DE\nBrook Inc | DE\nCedar S.A. de C.V. | Mexico\nElm S.A. de C.V. | Mexico", "en"),
        ("Los Angeles 120\nLas Vegas 95\nEl Paso 40\nDes Moines 33", "en"),
        ("年份 | 营业收入 | 增速\n" + TABLE, "zh"),
        ("臺灣證券交易所公布上市公司營收，較去年同期成長。", "zh"),
        ("该公司的EBITDA和ROE均高于S&P 500指数成分股。", "zh"),
        ("Shares of Kweichow Moutai (贵州茅台) rose to a record in the morning.", "en"),
        ("日本銀行は金融政策決定会合で、金利を据え置くことを決めました。", "other"),
        ("El banco central mantuvo los tipos de interés por la caída de la inflación.", "other"),
        ("Центральный банк сохранил ключевую ставку без изменений на этой неделе года.", "other"),
    ],
)
def test_good_text_passes_with_its_language(text, language):
    assert (language_of(text), quality_fault(text), is_too_short(text, 8)) == (language, None, False)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("利润锟斤拷锟斤拷增长\ufffd\ufffd" * 3, "garbled"),
        (english(2).replace(" ", "").replace(".", "+"), "encoded data"),
        ("#### @@ ~~~ ^^ ab {} [] <> !! ??" * 2, "mostly symbols"),
        ("Buy cheap shares now! " * 50, "repetitive"),
        ("点击这里领取优惠。" * 50, "repetitive"),
    ],
)
def test_junk_is_named(text, fault):
    assert quality_fault(text) == fault


def test_prose_that_is_only_named_like_a_menu_stays_and_hidden_text_is_counted():
    edits = Counter()
    page = f"<p>{english(1, 240)}</p><div id='social-impact'>{english(2)}</div><p style='display:none'>x</p>"
    assert markup_text(page, edits) == f"{english(1, 240)}\n\n{english(2)}"
    assert edits == {"hidden blocks removed": 1}
