"""The English and Chinese wordings that tell a stated answer from a passing mention.

Each pattern reads lower-cased text. A `..._BEFORE` pattern is searched for in the text that leads up to
a candidate answer, and a `..._AFTER` pattern is matched at the start of the text that follows it.
"""

import re

OPENERS = r"""\s"'“‘「『《(\[{【<$"""
CLOSERS = r""" "'”’」』》)\]}】>$"""

_ADVERB = (
    r"(?:most|more|very|quite|rather|somewhat|indeed|also|still|now|then|thus|therefore|hence|here|overall"
    r"|just|best|(?!unlikely|hardly|barely|scarcely|incorrectly|wrongly|mistakenly)[a-z]{2,14}ly)\b"
)
HEDGE = r"(?:approx(?:imately|\.)?|about|around|roughly|nearly|exactly|just|only|大?约[为是]?)"
_TAG = r"(?:(?:option|choice|letter|label|class|answer|category)s?\b|选项|类别|标签|数字)"
_ZH_ADVERB = (
    r"应该|应当|应|就|则|仍然|仍|还|也|最终|显然|明显|肯定|大概率|很可能|可能|比较|较为|非常|偏向于?|偏"
    r"|总体上?|整体上?"
)
_FILL = rf"(?:[{OPENERS}”:=→—–,-]|{_ADVERB}|{_TAG}|(?:the|an?|as|be|of)\b|{_ZH_ADVERB}|一[个种条则])*+\Z"
IS = (
    rf"(?:\s*+{_ADVERB})*?(?:'s\b|\s*+\b(?:is|are|was|remains?|becomes|seems|appears|looks|sounds|leans"
    rf"|(?:would|should|must|will|has to)(?: {_ADVERB})? be)\b(?: to be\b| towards?\b| considered\b)?)"
)
_ZH_IS = rf"(?:{_ZH_ADVERB})*+(?:是|为|属于|倾向于|呈现?)"
_COLON = r"""["'”\])】]? ?[:=]"""
_ABOUT = (
    r"(?: (?:to|for|of|in|expressed|conveyed|behind|from|among|here|between|that best)\b[^.,;\n]{0,80}?)?"
)

# The start of an answer that is stated as such, whatever its kind.
ANSWER_CUE = (
    rf"\banswer{_ABOUT}(?:{IS}|{_COLON}| ?[—–-] )|(?:^|\n)(?:final )?answer ?\n|\bans ?:|final_answer{_COLON}"
    rf"|答案(?:{_ZH_IS}|{_COLON}|如下| ?\n)|回答(?:{_ZH_IS}|{_COLON})|(?<![\u4e00-\u9fff])答 ?:"
)
ANSWER = re.compile(ANSWER_CUE)
_FIELD = (
    r"(?:sentiment|tone|stance|label|classification|category|class|prediction|forecast|verdict|conclusion"
    r"|decision|assessment|status|result|output|response|relation(?:ship)?)"
)
_ZH_FIELD = r"(?:情感|情绪|倾向|极性|态度|类别|类型|分类|标签|走势|表现|关系|结果|结论|判断|预测|输出)"
_WE = rf"\b(?:i|we)(?:'d|'ll|'m| would| will| should| must| am| have to| had to| {_ADVERB})*+"

EXPLICIT_BEFORE = re.compile(
    rf"(?:{ANSWER_CUE}"
    rf"|\b(?:correct|right|best|final|closest|appropriate|accurate|likely|my) (?:option|choice|one|pick"
    rf"|statement|fit|match|{_FIELD}){_ABOUT}(?:{IS}|{_COLON})|\b(?:{_FIELD}|choice|correct){_COLON}"
    rf"|(?:{_WE}|^|[.,]) ?(?:choose|chose|pick|select|go(?:ing)? (?:with|for)|opt for|settle on|vote for)\b"
    rf"|{_WE} answer\b|\b(?:change|revise|correct|switch)\w* (?:my answer|the answer|it|that) to\b"
    rf"|(?:正确|最佳|最合适|最恰当|符合题意)的?(?:选项|选择|一项|说法|表述)?(?:{_ZH_IS}|{_COLON})"
    rf"|{_ZH_FIELD}{_COLON}"
    rf"|(?<![筛挑候可备入当所多单])选择?(?!项)[了的是为]*|(?:更正|修正|纠正|改)[为成]){_FILL}"
)
# "Answer: going by CAPM, D".
DISTANT_CUE_BEFORE = re.compile(rf"(?:{ANSWER_CUE})[^.。\n]{{1,80}},{_FILL}")
VERDICT_BEFORE = re.compile(
    rf"(?:\b{_FIELD}{_ABOUT}{IS}|\b(?:making|makes) (?:it|this|the (?:overall )?{_FIELD})"
    rf"|\b(?:it|this|{_FIELD}{_ABOUT})(?:{IS}| can be)(?: better| {_ADVERB})?"
    r" (?:considered|deemed|(?:described|seen|viewed|read|interpreted) as)"
    r"|\b(?:classif|label|categori[sz]|designat|rat(?:e|ing)|mark|tag|assess|judg|regard|deem)\w*"
    r"(?: [^.,;\n]{0,50}?)? as\b|\b(?:labell?ed|classified|rated|marked)\b"
    rf"|{_WE} (?:say|predict|expect|forecast|conclude|lean(?: towards?)?"
    r"|(?:call|consider|rate|label) (?:it|this))\b"
    rf"|{_ZH_FIELD}(?:{_ZH_IS}|偏)"
    rf"|(?:归类?|判定|判|标记|标注|视|认定|划分|评定?)为|应(?:该|当)?(?:是|为|属于)){_FILL}"
)
# These state an answer only if it ends its clause.
WEAK_BEFORE = re.compile(
    rf"(?:\b(?:it|this|that|text|sentence|statement|post|tweet|headline|loan|comment|option|choice){IS}"
    r"|\b(?:so|thus|hence|therefore|overall|leaves(?: us with)?|leaving|left with|i think|i believe|i guess"
    r"|probably|likely(?: to)?|expected to|going to|will|should|predict(?:s|ed)?|expect|points to"
    r"|corresponds to|matches|express\w*|convey\w*|indicat\w+|suggest\w*|reflect\w*|actually|wait|i meant?"
    r"|correction|rather|on second thoughts?|sorry|oops|(?:make|scratch) that|my mistake|ultimately"
    r"|choose|select|pick)\b(?: (?:go|move|close|end)\b)?"
    r"|[.,!?] no,|[→⇒]|[=-]>"
    rf"|(?:^|[,。;\n]|这|它|评论|认为|觉得|所以|因此|而|其实|实际上|的(?:选项|一项|说法)?){_ZH_IS}"
    rf"|所以|因此|故|即|预计|预测|预期|将会?|(?<![机社大])会|认为|综上(?:所述)?|表达了?|只剩下?|只有"
    rf"|不对,|更正|抱歉|[整总]体上?|实则){_FILL}"
)
# Too common to make an answer of a bare digit or letter.
NAME_BEFORE = re.compile(rf"(?:(?<![但还或于总])是|(?<![因作行])为|属于|\bbut\b|:){_FILL}")
LETTER_BEFORE = re.compile(rf"{IS}{_FILL}")
TAG_BEFORE = re.compile(rf"(?:{_TAG}|答案)[{OPENERS}]*\Z")

_NOT = (
    r"(?:\b(?:not(?! only| just| merely)|cannot|never|neither|nor|hardly|barely|unlikely|nothing|lacks?"
    r"|(?:no|without)(?! (?:a |any )?(?:doubt|question|wait))|rather than|instead of|far from|anything but"
    r"|lacking|opposed to|unlike|unable to|except|(?:rul\w+ out|eliminat\w+|exclud\w+|reject\w*))\b|n't\b)"
)
# A negation reaches to the end of its clause.
_SAME_CLAUSE = r"(?!(?:but|so|and|because|since|hence|thus|therefore|which|making|is|are|will|remains)\b)"
NEGATED_BEFORE = re.compile(
    rf"(?:{_NOT}(?: {_SAME_CLAUSE}[\w'\"/-]+){{0,7}}|\bnon-?|\bthan(?: to)?"
    r"|(?:\bnot|n't) (?:think|believe|say|mean|sure|true|expect|imply)\b(?:(?!\bbut\b|\bso\b)[^.,;:\n]){0,40}"
    r"|\bi doubt\b[^.,;:\n]{0,40}"
    r"|(?:(?<!不得)不(?!得不)|(?<!除)非|没有?|未|无|难以|很难|排除|缺乏|勿|与其)"
    r"(?:[是会太算能应该可为属于选择项有再够像很大的上得出说]|明显|任何|存在|具有|带有|出现|表现|表达|看到"
    r"|构成|继续|那么|答案)*"
    r"|不(?:认为|觉得|代表|意味着|看好)[^,。;但\n]{0,10})"
    rf"(?:(?!\n)[{OPENERS}])*\Z"
)
QUESTIONED_BEFORE = re.compile(
    r"(?:(?<!answer to )\bwhether\b|\b(?:tell(?: you)?|say|know|determine|decide) if\b"
    r"|是否|能否|会不会|是不是)[^.,;:。\n]{0,60}\Z"
)
_UNTIL_CONTRAST = r"(?:(?!\b(?:but|however|yet|so|therefore)\b|但|然而|所以|因此)[^.;。\n])*\Z"
SUPPOSED_BEFORE = re.compile(
    r"(?:\b(?:if|unless|suppose|otherwise|initially|at first|tempt\w+"
    r"|some(?:one| \w+)? (?:would|might|may|could|say)"
    r"|(?:might|may|could) (?:think|say|argue|be|also|seem)|(?:wrong|incorrect|common|tempting) (?=answer))\b"
    rf"|如果|若(?!干)|假如|假设|除非|否则|(?<![持所拥])有人|乍一?看|起初|一开始|看似"
    rf"|误(?:以为|认为)?(?=[选是])|错误的?(?=答案)){_UNTIL_CONTRAST}"
)
SUPPOSED_AFTER = re.compile(rf"[{CLOSERS}]*(?:only )?(?:if|had)\b(?! i had| anything)")
CONCEDED_BEFORE = re.compile(
    r"(?:\b(?:despite|although|though|while|in spite of)\b|虽然?|尽管|即使)[^.,;。\n]*\Z"
)

_NOUN = r"(?:sentiment|stance|tone|loan|one|label|outlook|signal|(?:monetary )?policy(?: stance)?|overall)\b"
_ZH_NOUN = r"的?(?:情感|情绪|态度|评论|评价|倾向|趋势|类别?|关系|事件|选?项|的)"
CLAUSE_END_AFTER = re.compile(
    rf"(?: ?{_NOUN}| (?:tomorrow|today|next \w+|instead|here|then|[a-z]{{2,14}}ly)\b|{_ZH_NOUN})*+"
    rf"(?:[{CLOSERS}]*+(?:$|[\n.,;:!。、(\[|—–\U0001f300-\U0001faff]|- "
    r"|(?:because|since|as|given|due|based|with|but|though|although|which|for the (?:following|reasons?))\b"
    r"|因为|由于|理由|原因|解析)| ?[)\]】])"
)
QUESTIONED_AFTER = re.compile(rf"[{CLOSERS}]*(?:吗|呢)?\?|与否| or not\b")
_IT = (
    rf"[{CLOSERS}]*(?:选?项)?(?:\([^()\n]{{1,60}}\) ?|[“\"][^“”\"\n]{{1,80}}[”\"])?"
    r"(?:选?项)?中?的?(?:说法|表述|描述|叙述)?[都均也则]?"
)
WRONG_WORDS = (
    r"\b(?:wrong|incorrect|false|inaccurate|invalid|unlikely|ruled out|eliminated|a distractor)\b"
    r"|(?:\bnot|n't) (?:be |quite )?(?:correct|right|true|accurate|valid|appropriate|applicable|the|apply"
    r"|fit)\b|错|有误|不对|不正确|不准确|不符合?|不合|不当|不恰当|不选|不成立|不是|不属于|排除"
)
REJECTED_AFTER = re.compile(
    rf"{_IT}(?:(?:[:—–-] ?|(?:is|are|seems?|would be|was|can be|does|do|can|both|all|{_ADVERB}) ?"
    rf"|是|可以?|明显)*(?:{WRONG_WORDS})|(?:is|seems|looks) (?:tempting|plausible)"
    r"|(?:is|are)(?: not|n't)\b|[✗✘❌]"
    r"|的?(?:可能性?|概率|空间|风险)(?:不大|不高|[较很极]?[小低]|有限)|无望|乏力"
    r"|(?:情绪|情感|倾向)?并?不(?:明显|强|足))"
)
CHOSEN_AFTER = re.compile(
    rf"{_IT}(?:{IS} (?:{_ADVERB} )*?(?:the|my|our) (?:(?:only|most|correct|right|best|final|appropriate"
    r"|likely|accurate|closest) )*(?:answer|option|choice|label|classification|pick)\b"
    r"|[才就]?[是为](?:本题的?)?(?:正确|最佳|最终|最合适)?的?(?:答案|选项|选择)|最(?:合适|恰当|准确|符合)"
    r"|[^。\n;a-d]{0,60}?(?<!不)(?:当选|符合题意))"
)
RIGHT_WORDS = r"\b(?:correct|right|true)\b|正确|(?<!不)符合|(?<![相绝针面应])对"
# An option's own text may hold such words too: "the right to vote", 错报风险.
WRONG, RIGHT = (
    re.compile(
        rf"(?:{words})(?:误|的|题意| ?(?:answer|choice|option))?"
        r"(?: ?(?:$|[\n.,;:!。()—–-])| (?:because|as|since)\b)"
    )
    for words in (WRONG_WORDS, RIGHT_WORDS)
)
# Of the option as a statement, and not as an answer.
FALSE_AFTER = re.compile(
    rf"{_IT}(?:(?:is|are)(?: not|n't)(?! the (?:\w+ )?answer)|(?:is|are) (?:false|incorrect|wrong|inaccurate)"
    r"|(?:是|明显|并|存在)*(?:错|有误|不(?!选|符合题意|是(?:正确)?答案)))"
)
ONLY_BEFORE = re.compile(r"(?:\bonly|只有|仅)(?: option|选项)? ?\(?\Z")
AFFIRMED_AFTER = re.compile(
    rf"{_IT}(?:(?:{IS} |[:—–-] ?)(?:{_ADVERB} )*?(?:correct|right|true|best|better|expected"
    r"|(?:more|most) likely)\b|(?:fits|best)\b|it is(?:[.!]|$)|[✓✔✅]"
    r"|[才就]?[是为]?(?:正确|对(?:[的。,;]|$))|的?(?:可能性|概率)[较更很]?[大高])"
)

CORRECTION = re.compile(
    r"\b(?:wait|correction|on (?:second thought|reflection|closer \w+)s?|i meant?|oops|sorry|scratch that"
    r"|correct(?:ing)? (?:that|myself)"
    r"|make that|or rather|(?:reconsider|rethink|re-?check|re-?read|re-?examin)\w*|my mistake|i was wrong"
    r"|(?:that|this)(?:'s| is| was) (?:wrong|incorrect|a mistake)|(?:chang|revis)\w+ my)\b"
    r"|(?:^|[.,;!\n—–-]|\bbut|\bno) ?(?:actually|in fact|no ?[,—–])|\b(?:sentiment|answer|it) is actually\b"
    r"|更正|纠正|修正|改[为成选]|抱歉|再想|再看|仔细[想看分考]|重新(?:考虑|分析|审视|计算|判断)"
    r"|[我说写选看算]错了"
    r"|[。,.!\n][ 哦啊]?(?:不对|等等|等一下|不,|但?其实|但?实际上)"
)
CONCLUSION = re.compile(
    r"\b(?:therefore|thus|so|hence|overall|in (?:conclusion|summary|short|the end)|on balance|ultimately"
    r"|final(?:ly)?|all in all)\b|综上|综合|因此|所以|总体|整体|总的来|总之|最终|故"
)
CONTRAST = re.compile(r"\b(?:but|however|yet|nevertheless|still|that said)\b|但|不过|然而")
_GUESS = re.compile(r"\b(?:maybe|perhaps|probably|if i had to|my (?:best )?guess)\b|也许|大概")
REFUSAL = re.compile(
    r"\b(?:can ?not|can'?t|could ?n[o']t|unable to|not able to|won't|will not|impossible to|not possible to"
    r"|(?:hard|difficult|no way|too early) to|refuse to|decline to)(?: \w+ly| be)? (?:tell|say|know|answer"
    r"|determine|predict|provide|give|decide|classif[yi]|judge|assess|calculate|compute|help|assist|choose"
    r"|make a|offer|forecast)(?:e?d|n)?\b|\b(?:do not|don'?t) (?:know|have (?:enough|sufficient|access))\b"
    r"|\b(?:no idea|not sure|unsure|(?:not enough|insufficient) (?:information|data|context))\b"
    r"|(?:无法|不能|难以|很难|没法|不便)(?:准确|直接|对此)?(?:判断|确定|预测|回答|给出|提供|得出|作答|计算"
    r"|评估|做出|作出)"
    r"|不知道|不确定(?!性)|不清楚|不好说|信息不足"
)
# A heading or clause that opens the reasons for an answer already given.
EXPLANATION = (
    r"(?:(?:explanation|reason(?:ing|s)?|rationale|justification|analysis|notes?|解析|解释|理由|原因|分析"
    r"|说明|依据|注)(?:如下)? ?[:\n]|【解析】|because\b|因为|这是因为|理由是)"
)

_SENTENCE_END = re.compile(r"[.!?](?=\s)|[。!?\n]")
# How far wording is looked for around a candidate. The bound keeps reading linear in the reply's length.
REACH = 120


def sentence_before(text: str, position: int) -> str:
    return _SENTENCE_END.split(text[max(0, position - REACH) : position])[-1].lower()


def lowered(text: str) -> str:
    """Lower case with every character where it was: `İ` alone grows when lowered."""
    return text.replace("İ", "I").lower()


def refused_until(lower: str) -> int:
    """Where the reply's last refusal stops applying: at a following "but", else at the end. 0 if none."""
    last = max((refusal.end() for refusal in REFUSAL.finditer(lower)), default=0)
    if not last:
        return 0
    resumed = CONTRAST.search(lower, last) or CONCLUSION.search(lower, last) or _GUESS.search(lower, last)
    return resumed.start() if resumed else len(lower)
