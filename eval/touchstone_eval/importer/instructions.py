"""The instruction of each dataset. docs/data.md says which words are the benchmark's and which are ours.

The English ones come from PIXIU and FinBen (Xie et al.), CALM (Feng et al.) and FinGPT (Yang et al.).
CFA, DJIA and the Chinese ones open with the words of Golden Touchstone's Table 7, which cuts them short.
"""

_FINNL_TOPICS = "公司 行业 大盘 中国 外国 国际 经济 政策 政治 期货 债券 房地产 外汇 虚拟货币 新冠 能源"
_FINRE_RELATIONS = (
    "unknown 注资 拥有 纠纷 自己 增持 重组 买资 签约 持股 交易 入股 转让 成立 分析 合作 帮助 发行 "
    "商讨 合并 竞争 订单 减持 合资 收购 借壳 欠款 被发行 被转让 被成立 被注资 被持股 被拥有 被收购 "
    "被帮助 被借壳 被买资 被欠款 被增持 拟收购 被减持 被分析 被入股 被拟收购"
)
_CHINESE_CHOICE = (
    "给定一段文本T,和四个选项ABCD,根据文本T中提出的问题从四个选项中选择合适的一个选项作为答案。"
    "只输出该选项的字母。"
)
_CHINESE_QUESTION = (
    "请根据下面提出的一个问题，问题后的材料内会有相应的答案。请找出答案并直接输出，不需要输出任何解释，"
    "多个答案之间用逗号分隔。"
)

FIQA = "What is the sentiment of the following financial {}: Positive, Negative, or Neutral?"

INSTRUCTIONS = {
    "fpb": (
        "Analyze the sentiment of this statement extracted from a financial news article. "
        "Provide your answer as either negative, positive, or neutral."
    ),
    "fiqa-sa": FIQA.format("post"),
    "fomc": (
        "Review the sentence from a central bank's communiqué. Designate it as HAWKISH if it expresses a "
        "tightening of monetary policy, DOVISH if it reveals an easing of monetary policy, or NEUTRAL if the "
        "stance is detached. Your response should return only HAWKISH, DOVISH, or NEUTRAL."
    ),
    "lendingclub": (
        "Assess the client's loan status based on the following loan records from Lending Club. Respond with "
        "only 'good' or 'bad', and do not provide any additional information. For instance, 'The client has "
        "a stable income, no previous debts, and owns a property.' should be classified as 'good'."
    ),
    "ner": (
        "In the sentences extracted from financial agreements in U.S. SEC filings, identify the named "
        "entities that represent a person ('PER'), an organization ('ORG'), or a location ('LOC'). "
        "The required answer format is: 'entity name, entity type'."
    ),
    "cfa": (
        "Given a text T, and several options, according to the question posed in the text T, "
        "choose the one correct option. Answer with its letter only."
    ),
    "edtsum": (
        "You are given a text that consists of multiple sentences. Your task is to perform abstractive "
        "summarization on this text. Use your understanding of the content to express the main ideas and "
        "crucial details in a shorter, coherent, and natural sounding text."
    ),
    "finqa": "Please answer the given financial question based on the context.",
    "convfinqa": (
        "In the context of this series of interconnected finance-related queries and the additional "
        "information provided by the pretext, table data, and posttext from a company's financial filings, "
        "please provide a response to the final question. This may require extracting information from the "
        "context and performing mathematical calculations. Please take into account the information "
        "provided in the preceding questions and their answers when formulating your response:"
    ),
    "djia": (
        "Please predict the next rise or fall of DJIA Adj based on the next input of the day's 25 most "
        "popular news items. Answer 1 for a rise or no change, or 0 for a decrease. Give the digit only."
    ),
    "finfe": (
        "以下是股民论坛中的一则股民评论,其中包含有感性的情感输出和理性的涨跌预测等内容。"
        "请判断这则评论的情感倾向：0表示消极，1表示中性，2表示积极。只输出一个数字。"
    ),
    "finnl": (
        "把接下来输入的金融新闻分类为一个或多个与其描述内容相关的类别。"
        f"可选类别：{_FINNL_TOPICS}。只输出类别，多个类别之间用空格分隔。"
    ),
    "finese": (
        "给定一段文本T,和文本所属的事件类型S,从文本T中抽取指定事件类型S的事件主体。"
        "只输出主体的名称；如果事件类型是“其他”，输出NaN。"
    ),
    "finre": (
        "给定句子和其中的头尾实体,要求你预测头尾实体之间的关系。"
        f"可选关系：{_FINRE_RELATIONS}。只输出一个关系；两者没有所列关系时输出unknown。"
    ),
    "fineval-mc": _CHINESE_CHOICE,
    "cpa": _CHINESE_CHOICE,
    "finna": "请对根据接下来的输入的中文短新闻进行摘要总结,请直接开始总结，不需要输出任何解释",
    "finqa-cn": (
        f"{_CHINESE_QUESTION}如果材料没有给出所问的内容，输出“无相应参数”；"
        "如果没有发生所问类型的事件，输出“无指定类型事件发生”。"
    ),
    "fincqa": (
        f"{_CHINESE_QUESTION}因果事件写作“原因导致结果”，多个事件之间用分号分隔。"
        "如果材料没有给出所问的内容，输出“无参数”。"
    ),
    "astock": (
        "在考量了公司的相关公告之后,请根据新闻对股票数据的影响对该公司股票的表现进行分类。"
        "预测五个交易日后的收盘价：0表示下跌，1表示上涨或持平。只输出一个数字。"
    ),
}

# In flare's order, which is not the order of the publisher's columns: column, name, lead sentence.
_HEADLINE_TOPICS = (
    ("PriceOrNot", "Price or Not", "Consider whether the headline mentions the price of gold."),
    ("DirectionUp", "Direction Up", "Look for indications that the price of gold is increasing."),
    ("DirectionDown", "Direction Down", "Look for indications that the price of gold is decreasing."),
    ("DirectionConstant", "Direction Constant", "Look for indications that the price of gold is stable."),
    ("PastPrice", "PastPrice", "Consider whether the headline references past prices of gold."),
    ("FuturePrice", "FuturePrice", "Look for any mention of future gold prices."),
    ("PastNews", "PastNews", "Consider whether the headline discusses past events related to gold."),
    ("FutureNews", "FutureNews", "Look for any references to future events concerning gold."),
    ("AssetComparision", "Asset Comparision", "Consider if the headline compares gold with other assets."),
)
# The doubled full stop and the spelling are flare's.
HEADLINES = {
    column: f"{lead}. Does the news headline indicate a {name} in the context of gold commodities? "
    "Your answer should be Yes or No."
    for column, name, lead in _HEADLINE_TOPICS
}

_RELATIONS = (
    "product/material produced, manufacturer, distributed by, industry, position held, original broadcaster, "
    "owned by, founded by, distribution format, headquarters location, stock exchange, currency, "
    "parent organization, chief executive officer, director/manager, owner of, operator, member of, "
    "employer, chairperson, platform, subsidiary, legal form, publisher, developer, brand, "
    "business division, location of formation, creator"
)
_RELATION_LIST = _RELATIONS.replace(",", ";")
_TRIPLES = '"relation1: word1, word2; relation2: word3, word4"'
FINRED_EXTRACTION = (
    "Given phrases that describe the relationship between two words/phrases as options, extract the "
    "word/phrase pair and the corresponding lexical relationship between them from the input text. "
    f"The output format should be {_TRIPLES}. Options: {_RELATIONS}.",
    "Given the input sentence, please extract the subject and object containing a certain relation in the "
    f"sentence according to the following relation types, in the format of {_TRIPLES}. "
    f"Relations include: {_RELATION_LIST}.",
)
FINRED_CLASSIFICATION = (
    "Utilize the input text as a context reference, choose the right relationship between {head} and {tail} "
    f"from the options. Options: {_RELATIONS}.",
    "What is the relationship between {head} and {tail} in the context of the input sentence. "
    f"Choose an answer from: {_RELATION_LIST}.",
)
