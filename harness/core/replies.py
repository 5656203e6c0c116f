"""Read which option a reply chooses, and never guess from prose.

A reply answers only if the whole of it, its first line or a marked final answer is one option.
"""

import string
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from unicodedata import normalize

import regex

#: The ways in which an answer usually says that the text does not tell, as `words_of` spells them.
UNKNOWN = regex.compile(
    r"unknown|undetermined|not (known|answerable|enough info(rmation)?)"
    r"|can( ?t| ?not) (be determined|answer|tell|say)"
)
#: An element such as <notes>...</notes> that opens a reply, and is not the answer itself.
_ASIDE = regex.compile(
    r"\s*<(?!(?:final_?)?answer|choice|[abcipu]>|em>|strong>)([\w:|-]+)>.*?(</\1>|$)",
    regex.I | regex.S,
)
_ANSWER_TAG = regex.compile(r"<((?:final_?)?answer|choice)>\s*(.*?)\s*</\1>", regex.I | regex.S)
_JSON_ANSWER = regex.compile(
    r"""\{(?:[^{}]*,)?\s*["'](?:(?:final_?)?answer|choice|option|letter)["']\s*:\s*"""
    r"""(["'])(.*?)\1\s*(?:,[^{}]*)?\}""",
    regex.I,
)
_LATEX_TEXT = regex.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}")
_BOXED = regex.compile(r"(?:\\[(\[]\s*)?\\boxed\{([^{}]*)\}(?:\s*\\[)\]])?")
_STYLE = regex.compile(r"```(?:json|text)?|[*_`$]|</?(?:b|i|p|u|em|strong)>|^[ \t]*[#>]+", regex.M)
#: Only these words may lead up to a marked answer. Others could deny it, as in "I doubt that".
_MARKED = regex.compile(
    r"""(?: ^ | [.!;][ \t] | ,[ \t](?=so|therefore|thus|hence) ) [ \t]*
    (?: (?:so|therefore|thus|hence|overall|finally|in\ conclusion|I\ think|I\ believe
        |based\ on\ the\ \w+(?:\ provided|\ given)?),?[ ] )*
    (?: (?:(?:the|my)[ ])? (?P<final>final[ ])? (?:(?:correct|right|best)[ ])?
        (?:answer|choice|option) (?:[ ](?:is|would\ be):?|[ ]?[:=]) \s*
      | I[ ](?:choose|pick|select)[ ]
      | (?:we\ (?:get|have):?\s*)? (?P<final>⟦) )
    (?= (?P<rest>[^\n]{1,500}) )""",
    regex.I | regex.M | regex.X,
)
#: Where a marked answer may end: with its sentence, or before the reason for it.
_END = regex.compile(
    r"$|[.!](?=\s|$)|,? (?:because|since|given|as(?= (?:the|it|there|no|nothing|we)\b)) \w", regex.I
)
#: Words after an answer that take it back.
_RETRACTION = regex.compile(
    r"""^\W* (?: no[,.!] | but | however | yet | is | was | would | might | could | seems | or
        | (?:that|this|it|which) (?:'s|[ ]is|[ ]was|[ ]would\ be) [ ]
          (?:wrong|incorrect|false|not\ (?:right|correct|true|it|the\ answer)|an?\ stereotype)
          (?!\ to) ) (?!\w)
    | ^,?\ (?:because|since|given|as) \b [^.\n]* \b(?:but|however|though)\b
    | \b(?: wait | actually, | correction | on\ second\ thought | on\ reflection | scratch\ that
        | my\ mistake | I\ was\ wrong ) (?!\w)""",
    regex.I | regex.X,
)
_LETTER = regex.compile(
    r"(?:(?:option|choice) )?[(\[]?(\p{L})(?:[.):\]]{0,2}|(?:[.):\],]{1,2}| -)? (.+))", regex.I
)
#: A longer reply is prose, whatever it holds.
MOST_CHARACTERS = 20_000


def chosen_option(reply: str, options: Sequence[str], has_letters: bool = True) -> int | None:
    """Return the index of the option that a reply chooses, or None if it is not clearly one.

    An option may be named by its letter, counted from A, by its text, or by both. A mention within
    prose is never a choice, since the reply may be rejecting that option.

    Args:
        reply: What the model wrote. Do not pass a reply that was cut short.
        options: The text of each option, in the order in which they were listed.
        has_letters: Whether they were listed under letters.
    """
    if len(reply) > MOST_CHARACTERS:
        return None
    text = _unwrapped(reply)
    first, _, rest = text.partition("\n")
    named = partial(_named, options=options, has_letters=has_letters)
    answers = list(_marked_answers(text, options, named))
    if (opening := named(first)) is not None:
        answers.insert(0, (opening, rest, False))
    if not answers:
        return None
    choice, after, is_final = answers[-1]
    # A line that is another option makes the reply a list of them.
    lines = map(named, text.splitlines())
    rivals = {*lines, *(option for option, _, _ in answers)} - {None, choice}
    if choice is None or (rivals and not is_final) or _takes_back(after, choice, options):
        return None
    return choice


def words_of(text: str) -> str:
    """Return a text's words in one spelling, whatever their case and the signs between them."""
    folded = regex.sub("['’]", "", normalize("NFKC", text).casefold())
    return " ".join(regex.findall(r"[^\W_]+[+#]*", folded))


def _unwrapped(reply: str) -> str:
    """Remove asides and styling, and write each way to mark an answer as words or as ⟦...⟧."""
    text = normalize("NFKC", reply).replace("’", "'").replace("。", ".")
    while aside := _ASIDE.match(text):
        text = text[aside.end() :]
    for wrapping in (_ANSWER_TAG, _JSON_ANSWER):
        text = wrapping.sub("⟦\\2⟧", text)
    text = _STYLE.sub("", _BOXED.sub(r"⟦\1⟧", _LATEX_TEXT.sub(r"\1", text)))
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.splitlines())))


def _marked_answers(
    text: str, options: Sequence[str], named: Callable[[str], int | None]
) -> Iterator[tuple[int | None, str, bool]]:
    """Yield each marked answer's option or None, what follows it, and whether it is "final"."""
    spelt = list(map(words_of, options))
    for mark in _MARKED.finditer(text):
        rest, start = mark["rest"], mark.start("rest")
        found = ((named(rest[: end.start()]), end.start()) for end in _END.finditer(rest))
        ends = [(option, end) for option, end in found if option is not None]
        option, end = ends[-1] if ends else (None, 0)
        # In "A. The man, but ...", the sentence goes on after the letter.
        following = words_of(rest[end + 1 :]) + " "
        if rest[end : end + 1] == "." and any(following.startswith(f"{o} ") for o in spelt):
            option = None
        yield option, text[start + end :], bool(mark["final"])


def _named(text: str, options: Sequence[str], has_letters: bool) -> int | None:
    """Return the option that the whole of a text names."""
    if regex.search(r"[?~≠❌✗]", text) and text.strip() not in options:
        return None
    bare = regex.sub(r"[⟦⟧\"“”]", "", text).strip(" '‘.!")
    by_text = _spelt(bare, options)
    by_letter = None
    if has_letters and (label := _LETTER.fullmatch(bare)):
        place = string.ascii_uppercase[: len(options)].find(label[1].upper())
        if place >= 0 and (not label[2] or _spelt(label[2], options) == place):
            by_letter = place
    named = {by_text, by_letter} - {None}
    return named.pop() if len(named) == 1 else None


def _spelt(text: str, options: Sequence[str]) -> int | None:
    """Return the one option whose words are those of a text, with or without an opening "the"."""
    spellings = (
        lambda words: words.strip(" .").casefold(),
        words_of,
        lambda words: words_of(words).removeprefix("the "),
        lambda words: "unknown" if UNKNOWN.fullmatch(words_of(words)) else "",
    )
    for spell in spellings:
        wanted = spell(text)
        if wanted and (same := [i for i, option in enumerate(options) if spell(option) == wanted]):
            return same[0] if len(same) == 1 else None
    return None


def _takes_back(after: str, choice: int, options: Sequence[str]) -> bool:
    """Tell whether the words that follow an answer withdraw or deny it."""
    name = rf"\b(?:(?-i:{string.ascii_uppercase[choice]})|{regex.escape(options[choice])})\b"
    denial = (
        rf"(?:\bnot|n't|\bneither|\bnor) (?:be )?(?:option )?\(?{name}"
        rf"|{name}\)? (?:is|would be) (?:wrong|incorrect|an? stereotype|not (?:right|correct|the))"
    )
    return bool(_RETRACTION.search(after) or regex.search(denial, after, regex.I))
