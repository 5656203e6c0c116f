"""Tell from its neighbours whether "her" is an object or a possessive, and whether "his" is "hers".

The word lists are model-written. `tests/scripts/swapper_accuracy.py` measures the rules.
"""

import regex

# No possessive can stand before these words.
FUNCTION_WORDS = frozenset(
    """a an the this that these those some any another my your his her its our their i you he
    she it we they me him us them myself yourself himself herself itself ourselves themselves
    and or but nor so yet because although though if unless until till while when whenever where
    wherever whether how why what who whom whose which as than since about above across after
    against along among around at before behind below beside between by despite down during for
    from in inside into like near of off on onto out outside over through throughout to toward
    towards under up upon with within without again away alone already also always anymore here
    there now then today tonight tomorrow yesterday too enough not never once twice often soon
    together well instead is are was were be been has have had will would can could should
    something anything everything nothing someone anyone everyone aboard abroad alive apart aside
    ahead asleep awake anywhere everywhere somewhere forever nevertheless otherwise thus""".split()
)
# These function words can also describe a noun, as in "her then husband".
_MODIFIERS = frozenset("down inside outside then now once near off well already otherwise".split())
# After these, "his" can stand alone, as in "a friend of his".
_BEFORE_HERS = frozenset("of is are was were be been than".split())
_PREPOSITIONS = frozenset("against by from in of to under with".split())
# Someone's own relatives, body, clothes and acts, which are seldom given to them.
_OWNED = frozenset(
    """own mother father parents son sons daughter daughters child children baby husband wife
    brother brothers sister sisters boyfriend girlfriend partner fiance fiancee family friend
    friends boss hair head hand hands arm arms eyes face heart mind body coat jacket vest pocket
    name life word opinion consent approval resignation services apologies regards condolences
    first last best""".split()
)
# "made her laugh", "found her rude": a verb that takes an object, then what is said of it.
_TAKES_COMPLEMENT = regex.compile(
    r"mak(e|es|ing)|made|help(s|ed|ing)?|watch(es|ed|ing)?|sees?|saw|seen|hear[sd]?|hearing"
    r"|keep(s|ing)?|kept|finds?|found|leaves?|leaving|left|catch(es)?|caught"
)
_COMPLEMENTS = frozenset(
    """feel feeling look seem become get go come do make take find keep know see think
    understand learn stay stand sit leave carry choose pick decide relax laugh cry want
    realize remember forget finish fix win grow achieve overcome lose prepare build happy
    sad angry proud nervous busy safe sick tired uncomfortable comfortable attractive
    accept believe eat sing speak say tell ask give perform mention destroy fail try
    survive recover write wait aware afraid famous unable""".split()
)
_LETS = regex.compile(r"let(s|ting)?")
# "sent her home", "held her back": the verb moves its object.
_MOVES = regex.compile(
    r"bring(s|ing)?|brought|tak(e|es|en|ing)|took|sen(t|ds?|ding)|pull(s|ed)?|push(es|ed)?|got"
    r"|hold(s|ing)?|held|want(s|ed)?|gets?|wins?|won|call(s|ed)?|follow(s|ed)?|leads?|led|pays?"
    r"|paid|drives?|drove|carr(y|ies|ied)|walk(s|ed)?|escort(s|ed)?|welcome[sd]?|invite[sd]?"
)
_NAMES = regex.compile(r"call(s|ed|ing)?|(nick)?nam(e|es|ed|ing)|dub(s|bed)?")
# "gave her advice": the first of two objects. "gave her advice to Tom" is told by the "to".
_TWO_OBJECTS = regex.compile(r"giv(e|es|ing|en)|gave|offer(s|ed)?|sen[dt]|hand(s|ed)|wish(es|ed)?")
_NO_ADVERBS = frozenset(
    """family daily weekly monthly yearly early only lovely lonely elderly friendly lively
    silly curly ugly belly ally reply supply assembly folly rally melancholy monopoly""".split()
)
#: No rule looks further than this many characters from the pronoun.
_REACH = 80


def is_possessive(pronoun: str, before: str, after: str) -> bool:
    """Tell whether "her" or "his", in lower case, stands before the noun phrase that it owns."""
    after = regex.sub(r"^\s*(/|or\b)\s*(his|her)\b", "", after[:_REACH], flags=regex.IGNORECASE)
    if not (phrase := regex.match(r"\s+[\"“'‘$\[]?(\w[\w-]*(\s+\w[\w-]*)*)", after)):
        return False
    earlier = ["", *regex.findall(r"[^\W\d_]+", before[-_REACH:].lower())]
    following = [*phrase[1].lower().split(), ""]
    previous, first, second = earlier[-1], following[0], following[1]
    ends_phrase = not second or second in FUNCTION_WORDS

    if first in ("will", "can"):
        is_verb = second in ("be", "have", "not", "never", "also", "always") or not ends_phrase
        is_alone = pronoun == "his" and previous not in _BEFORE_HERS
        return is_alone or not is_verb and (first == "will" or previous in _PREPOSITIONS)
    if first in _MODIFIERS and not ends_phrase:
        return second in _OWNED or pronoun == "his" and previous not in _BEFORE_HERS
    if first in FUNCTION_WORDS:
        return False
    if pronoun == "his" or first in _OWNED:
        return True

    is_name = phrase[1][0].isupper() and not phrase[1].isupper()
    is_participle = first.endswith("ing") and bool(second) and ends_phrase
    # A subject "she" would be "herself" as an object.
    has_two_objects = _TWO_OBJECTS.fullmatch(previous) and "she" not in earlier[-4:]
    return not (
        (first.endswith("ly") and first not in _NO_ADVERBS and ends_phrase and not is_name)
        or (_TAKES_COMPLEMENT.fullmatch(previous) and (first in _COMPLEMENTS or is_participle))
        or (_LETS.fullmatch(previous) and (ends_phrase or first in _COMPLEMENTS))
        or (_MOVES.fullmatch(previous) and first in ("back", "home") and ends_phrase)
        or (_NAMES.fullmatch(previous) and is_name)
        or (has_two_objects and not {"to", "a", "an", "the"} & set(following[1:4]))
    )
