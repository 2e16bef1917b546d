import pytest

QUESTION = "周红卫解除质押事件对应的质押物是什么？润和软件公告，实控人解除质押股份。"


@pytest.mark.parametrize(
    ("task", "reply", "gold", "right"),
    [
        ("finnl", "公司 行业 宏观 政策", "行业", False),
        ("finnl", "公司", "中国 公司", False),
        ("finnl", '["公司", "中国"]', "中国 公司", True),
        ("finnl", "类别：中国；公司。", "中国 公司", True),
        ("finnl", "1. 中国\n2. 公司", "中国 公司", True),
        ("finnl", "这条新闻属于中国和公司类", "中国 公司", True),
        ("finnl", "中国/公司", "中国  公司", True),
        ("finnl", "中国", "中国 中国", True),
        ("finnl", "中国 公司 体育", "中国 公司", False),
        ("finre", "被收购", "收购", False),
        ("finre", "收购", "被收购", False),
        ("finre", "两者的关系是：合作", "合作", True),
        ("finre", "甲与乙是合作关系。", "合作", True),
        ("finre", "甲与乙不是合作关系。", "合作", False),
        ("finre", "Unknown.", "unknown", True),
        ("finre", "未知", "unknown", True),
        ("finre", "合作或竞争", "合作", False),
        ("finese", "nan", "NaN", True),
        ("finese", "", "NaN", False),
        ("finese", "无法判断", "NaN", False),
        ("finese", "事件主体是“天龙新材”。", "天龙新材", True),
        ("finese", "**天龙新材**", "天龙新材", True),
        ("finese", "天龙新材\n\n解释：该公司未及时披露。", "天龙新材", False),
        ("finese", "答案：天龙新材\n\n佳士科技", "天龙新材", False),
        ("finese", "公司名称：天龙新材", "天龙新材", True),
        ("finre", "关系类型：合资", "合资", True),
        ("finnl", "【中国】【政策】", "中国 政策", True),
        ("finnl", "标签：#国际 #能源", "国际 能源", True),
        ("finqa-cn", "1. 5月6日", "5月6日", True),
        ("fincqa", "（1）美豆（2）豆粕", "美豆,豆粕", True),
        ("finese", "分析：文中提到两家公司，佳士科技是减持。\n答案：天龙新材", "天龙新材", True),
        ("finese", "<think>佳士科技？</think>天龙新材", "天龙新材", True),
        ("finese", "天龙新材\n\n文本: 另一条\n答案：佳士科技", "天龙新材", True),
        ("finese", "答案是佳士科技。不对，答案是天龙新材。", "天龙新材", True),
        ("finese", "天龙新材、佳士科技", "天龙新材", False),
        ("finese", "天龙新材和佳士科技", "天龙新材", False),
        ("finese", "答案：天龙新材\n佳士科技", "天龙新材", False),
        ("finese", "不是天龙新材", "天龙新材", False),
        ("finese", "天龙", "天龙新材", False),
        ("finese", "东信和平", "东信和平", True),
        ("finese", "东信", "东信和平", False),
        ("finese", "*ST九龙", "*ST九龙", True),
        ("finqa-cn", "甲公司和乙公司", "乙公司,甲公司", True),
        ("finqa-cn", "甲公司 乙公司", "乙公司,甲公司", True),
        ("finqa-cn", "“甲公司”“乙公司”", "乙公司,甲公司", True),
        ("finqa-cn", "- 甲公司\n- 乙公司", "乙公司,甲公司", True),
        ("finqa-cn", "广和通和甲公司", "甲公司,广和通", True),
        ("finqa-cn", "甲公司、乙公司和丙公司", "乙公司,甲公司", False),
        ("finqa-cn", "SVB Capital and Foundry Group", "Foundry Group,SVB Capital", True),
        ("finqa-cn", "Capital SVB", "SVB Capital", False),
        ("finqa-cn", "5371666.75元", "5,371,666.75元", True),
        ("finqa-cn", "371,5,666.75元", "5,371,666.75元", False),
        ("finqa-cn", "6月18日", "6 月 18日", True),
        ("finqa-cn", "９１．８９％", "91.89%", True),
        ("finqa-cn", "7.65%", "1.7.65%", False),
        ("finqa-cn", "质押物是股份。", "股份", True),
        ("finqa-cn", "根据材料，周红卫解除质押事件对应的质押物为股份", "股份", True),
        ("finqa-cn", QUESTION, "股份", False),
        ("finqa-cn", "The answer is: 无相应参数", "无相应参数", True),
        ("finqa-cn", "无指定类型事件发生", "无相应参数", False),
        ("fincqa", "干旱导致供给减少，供给减少导致价格提升", "供给减少导致价格提升;干旱导致供给减少", True),
        ("fincqa", "\\boxed{柴油机}", "柴油机", True),
    ],
)
def test_the_set_of_answers_must_be_the_gold_set(mark, task, reply, gold, right):
    assert mark(task, reply, gold, QUESTION).score == right


def test_set_f1_gives_part_marks(mark):
    assert mark("finqa-cn", "甲、乙和丙", "甲,丙,丁,戊").counts["set_f1"] == pytest.approx(4 / 7)


@pytest.mark.parametrize(
    ("task", "reply"),
    [("finese", "I cannot tell."), ("finnl", "体育"), ("finre", "收购 合作"), ("fincqa", "。")],
)
def test_a_refusal_or_a_list_without_a_choice_is_unparsed(mark, task, reply):
    assert mark(task, reply, "合作" if task == "finre" else "公司").answer is None


ENTITIES = "EVERGREEN SOLAR , INC, ORG\nBorrower, PER\nBorrower, PER\nFrance, LOC"


@pytest.mark.parametrize(
    ("reply", "f1"),
    [
        ("France, LOC; borrower, PER; Evergreen Solar, Inc., ORG", 1),
        ("France, LOC, Borrower, PER, Evergreen Solar Inc, ORG.", 1),
        ("Here are the entities:\n1. 'France, LOC'\n2. 'Borrower, PER'\n3. **Evergreen Solar Inc**, ORG", 1),
        ("Entities: France (LOC), Borrower (person) and Evergreen Solar Inc (ORG)", 1),
        ("- France: LOC\n- Borrower - PER\n- Evergreen Solar Inc: organization", 1),
        ("PER: Borrower\nORG: Evergreen Solar, Inc.\nLOC: France", 1),
        ("Locations:\n- France\n\nPersons:\n- Borrower\n\nOrganizations:\n- Evergreen Solar Inc", 1),
        ("| Entity | Type |\n|---|---|\n| France | LOC |\n| Borrower | PER |", 0.8),
        ('[{"entity": "France", "type": "LOC"},\n {"entity": "Borrower",\n  "type": "PER"}]', 0.8),
        ("France, LOC\nFrance, LOC\nFrance, LOC", 0.5),
        ('{"PER": [], "ORG": [], "LOC": ["France"]}', 0.5),
        ('{\n  "PER": [\n    "Borrower"\n  ],\n  "LOC": [\n    "France"\n  ]\n}', 0.8),
        ('[{"type": "LOC", "name": "France"}, {"type": "PER", "name": "Borrower"}]', 0.8),
        ("LOC, France\nBorrower -> PER", 0.8),
        ("France, ORG", 0),
        ("France, LOC\nDecember 2007, DATE", 0.4),
        ("PER, ORG, LOC", 0),
        ("There are no entities.", 0),
    ],
)
def test_entities_are_a_set_of_names_with_types(mark, reply, f1):
    assert mark("ner", reply, ENTITIES).score == pytest.approx(f1)


TRIPLES = "owned_by: SK Group, SK; product_or_material_produced: Alcoa, aluminium"


@pytest.mark.parametrize(
    ("reply", "gold", "f1"),
    [
        ("product_or_material_produced: Alcoa, aluminium; owned_by: SK Group, SK", TRIPLES, 1),
        ("owned_by: SK Group, SK", TRIPLES, 2 / 3),
        ("owned by: SK Group, SK; owned_by: sk group, sk.", TRIPLES, 2 / 3),
        ("owned_by: SK, SK Group", TRIPLES, 0),
        ("1. Owned by: SK Group, SK\n2. product/material produced: Alcoa, aluminium", TRIPLES, 1),
        ("owned_by: SK Group, SK, product/material produced: Alcoa, aluminium", TRIPLES, 1),
        ("(SK Group, owned by, SK), (Alcoa, industry, aluminium)", TRIPLES, 0.5),
        ("owned_by: SK Group, SK; friend_of: Alcoa, SK", TRIPLES, 0.5),
        ('[{"relation": "owned_by", "head": "SK Group", "tail": "SK"}]', TRIPLES, 2 / 3),
        ('{"tail": "SK", "head": "SK Group", "relation": "owned_by"}', TRIPLES, 2 / 3),
        ('{"tail": "SK Group", "head": "SK", "relation": "owned_by"}', TRIPLES, 0),
        ("SK Group -> owned by -> SK", TRIPLES, 2 / 3),
        ("owned_by", TRIPLES, 0),
        ("owner of", "owner_of", 1),
        ("The relationship between them is 'owner of', not subsidiary.", "owner_of", 1),
        ("owner_of: Ivan Glasenberg, Glencore", "owner_of", 1),
        ("owned by", "owner_of", 0),
        ("owner of; subsidiary; employer", "owner_of", 0),
    ],
)
def test_relations_are_a_set_whose_heads_and_tails_matter(mark, reply, gold, f1):
    assert mark("finred", reply, gold).score == pytest.approx(f1)
