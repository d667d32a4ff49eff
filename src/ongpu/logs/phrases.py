"""The small language of signatures. Every phrase matches in linear time, whatever the spacing or the case.

text        itself; a space also matches a line break, or nothing, since logs get wrapped anywhere
*           up to 300 characters of anything
…           up to 60 characters within the line
¶           a line break
{name}      a value, of the kind that KINDS gives; {{ is a brace
(a|b) (a)?  alternatives and options, in which a backslash keeps the next character as it is
x?  [1-9]   one optional character; one of a range
"""

import re
from functools import cached_property

_VERSION = r"\d{1,6}(?:\.\d{1,6}){0,3}"
_RELEASE = r"\d{1,4}\.\d{1,3}[a-z0-9.+]{0,30}(?<!\.)"
_CAPABILITY = r"\d\d?\.\d(?!\d)"
_SIZE = r"\d[\d.,]{0,18} ?(?:[kmgt]i?b|bytes)"
KINDS = {
    "library": r"(?<![\w.+-])[\w.+-]{2,60}?(?:\.so(?:\.\d{1,5}){0,4}|\.dll|\.dylib)",
    "framework": r"(?<![\w-])(?:torch(?:vision|audio)?|tensorflow(?:[-_](?:gpu|cpu))?|jax(?:lib|-cuda[\w-]{1,12})?"
    r"|cupy(?:-cuda\w{1,4})?|chainer|onnxruntime(?:[-_]gpu)?|nvidia[-_][\w-]{1,30}|triton)(?![a-z_]|-[a-z])",
    "model": r"(?:[a-z]{1,5} ){0,2}[a-z]{0,2}\d{1,4}[a-z]?(?: ?(?:ti|super|ada)\b){0,2}",
    "server": r"[a-z]{1,2}\d{1,4}[a-z]?\b",
    "targets": r"(?:(?:sm|compute)_\d{2,3}[af]?[ ,\n]{0,2}){1,40}",
    "driver": r"\d{3}\.\d{1,3}(?:\.\d{1,2})?",
    "word": r"[\w.:+-]{1,80}",
    "rest": r"[^\n]{0,250}",  # of the line
    "quote": r"['\"?]?",  # a translated message may close with any mark, which reaches the pattern as ?
    "stack": r"(?:torch|tensorflow|tf[-_]|jax|cupy|keras|onnxruntime|nvidia-|flash[-_ ]att|xformers|triton|vllm"
    r"|bitsandbytes|deepspeed|ctranslate2|transformer[-_]engine|flashinfer)[\w-]{0,30}",
    # A package with CUDA code of its own, by a part of its name or by the whole.
    "gpu_package": r"(?:[\w-]{0,30}(?:cuda|[-_]gpu|cu1\d|flash[-_]?att|sageatt|rasteriz|gptq|awq|exllama"
    r"|tensorrt|nvdiff)[\w-]{0,30}"
    r"|torch(?:vision|audio|sparse|[-_](?:scatter|sparse|cluster))?|pytorch3d|cupy|cudf|cuml|xformers|triton"
    r"|vllm|sglang|unsloth|bitsandbytes|deepspeed|apex|flashinfer|transformer[-_]engine|mmcv(?:[-_]full)?|detectron2"
    r"|spconv|gsplat|kaolin|simple[-_]knn|minkowskiengine|mamba[-_]ssm|causal[-_]conv1d|llama[-_]cpp[-_]python)(?![\w-])",
    "sm": r"\d{2,3}",
    **dict.fromkeys(("number", "api", "major", "minor"), r"\d{1,9}"),
    **dict.fromkeys(("found", "wanted", "module", "cuda", "ceiling", "toolkit", "numpy", "msvc"), _VERSION),
    **dict.fromkeys(("capability", "lowest", "highest", "built_for"), _CAPABILITY),
    **dict.fromkeys(("release", "torch", "torchvision", "tensorflow", "jax", "jaxlib"), _RELEASE),
    **dict.fromkeys(("size", "total", "free", "own", "unused", "card_total", "card_free"), _SIZE),
    "limit": r"\d{1,15}",
}
_UNNAMED = ("word", "release", "quote", "stack", "gpu_package", "rest")
_GROUP = r"\((?:\\.|[^()\\])*?\|(?:\\.|[^()\\])*\)\??|\((?:\\.|[^()\\])+\)\?"
_TOKEN = re.compile(rf"(?P<group>{_GROUP})|\{{\{{|\{{(?P<name>\w+)\}}|\[(?:\w-\w|-_|_-)\]| ?[*…] ?|\\?.\??", re.DOTALL)
# The same tokens, but plain text comes in one piece.
_CHUNK = re.compile(rf"(?P<plain>[^\\(){{\[*…?]+(?!\?))|{_TOKEN.pattern}", re.DOTALL)
_OPTIONS = re.compile(r"(?<!\\)\|")
_SKIPPED = bytes(range(33)) + b"?"  # the spaces, and the mark that stands for any character beyond ASCII
_ALIKE = bytes.maketrans(b"123456789", b"0" * 9).lower()
_KIND_ANCHORS = {"library": [b".so", b".dll", b".dylib"]}
_KIND_ENDINGS = {"library": [b".so", b".dll", b".dylib", b"0"]}
_NUMERIC = ("number", "release", "driver", "sm", "torch", "torchvision", "tensorflow", "jax", "jaxlib")  # digit first
LONGEST_ANCHOR = 24

Anchor = frozenset[bytes]  # the spellings of one stretch of a phrase, squeezed


class Phrase:
    def __init__(self, text: str) -> None:
        self.text = text
        # A text can match only if it holds a spelling of each, so most of a large log is never matched at all.
        self.anchors = _anchors(text)

    @cached_property
    def words(self) -> list[bytes]:
        """Return the runs of letters that every match holds. An anchor may be chance: "import x" holds "rtx"."""
        plain = " ".join(token["plain"] or "" for token in _CHUNK.finditer(self.text))
        return re.findall(rb"[a-z]{3,}", plain.encode("ascii", "replace").lower())

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Return the pattern, for text in lower case, with single spaces and line breaks."""
        return re.compile(_translate(self.text.lstrip()))  # a pattern that starts with a literal is far quicker


def squeezed(text: str) -> bytes:
    """Return the ASCII characters in lower case, with 0 for each digit, and without spaces or line breaks."""
    return text.encode("ascii", "ignore").translate(_ALIKE, _SKIPPED)


def _anchors(text: str) -> list[Anchor]:
    """Return the stretches that every match holds, the longest first."""
    usable = [stretch for stretch in _stretches(text) if _shortest(stretch) > 2]
    usable.sort(key=_shortest, reverse=True)
    usable[1:] = [stretch for stretch in usable[1:4] if not any(map(_is_common, stretch))]
    return [frozenset(spelling[:LONGEST_ANCHOR] for spelling in stretch) for stretch in usable]


def _is_common(spelling: bytes) -> bool:
    """Return whether it turns up everywhere by chance, and so serves only where there is nothing better."""
    return len(spelling) < 4 and spelling.isalpha()


def _shortest(spellings: list[bytes]) -> int:
    return min(map(len, spellings))


def _most_spellings(length: int) -> int:
    """Return how many spellings it is worth having, to make a stretch of this length longer and so rarer."""
    if length < 7:
        return 96
    return 12 if length < 12 else 0


def _stretches(text: str) -> list[list[bytes]]:
    """Return the spellings of each stretch between the parts that vary. There is one if the whole text is fixed."""
    stretches = [[b""]]
    for token in _CHUNK.finditer(text):
        spellings, fixed = _spellings(token)
        last = stretches[-1]
        if not fixed:
            if token["name"] in _NUMERIC:
                stretches[-1] = [start + b"0" for start in last]
            stretches += [spellings, _KIND_ENDINGS.get(token["name"], [b""])]
        elif len(spellings) == 1 or len(last) * len(spellings) <= _most_spellings(_shortest(last)):
            stretches[-1] = list({start + end for start in last for end in spellings})
        else:
            stretches.append(spellings)
    return stretches


def _spellings(token: re.Match[str]) -> tuple[list[bytes], bool]:
    """Return texts of which the token's match holds one, and whether that is all of the match."""
    piece = token[0]
    if token["plain"]:
        return [squeezed(piece)], True
    if token["group"]:
        options = [_stretches(option) for option in _OPTIONS.split(piece.removesuffix("?")[1:-1])]
        spellings = [spelling for option in options for spelling in max(option, key=_shortest)]
        if piece.endswith("?"):
            spellings.append(b"")
        return spellings, all(len(option) == 1 for option in options)
    if piece[0] == "[" and len(piece) > 2:
        ends = piece[1:-1].lower()
        characters = ends if len(ends) == 2 else map(chr, range(ord(ends[0]), ord(ends[2]) + 1))
        return list({squeezed(character) for character in characters}), True
    if token["name"] or piece.strip() in ("*", "…"):
        return _KIND_ANCHORS.get(token["name"], [b""]), False
    character = piece.removeprefix("\\")
    if character[1:] == "?":
        return [squeezed(character[0]), b""], True
    return [squeezed(character[0])], True


def _translate(text: str) -> str:
    parts = []
    for token in _TOKEN.finditer(text):
        piece = token[0]
        if token["group"]:
            body = piece.removesuffix("?")[1:-1]
            options = "|".join(map(_translate, _OPTIONS.split(body)))
            parts.append(f"(?:{options})?" if piece.endswith("?") else f"(?:{options})")
        elif name := token["name"]:
            parts.append(f"(?:{KINDS[name]})" if name in _UNNAMED else f"(?P<{name}>{KINDS[name]})")
        elif piece.strip() == "*":
            parts.append(r"[\s\S]{0,300}?")
        elif piece.strip() == "…":
            parts.append(r"[^\n]{0,60}?")
        elif piece[0] == "[" and len(piece) > 2:
            parts.append(piece.lower())
        elif piece in (" ", "¶"):
            parts.append(r"\s{0,3}" if piece == " " else r"\n")
        else:
            character = piece.removeprefix("\\")
            parts.append(re.escape(character[0].lower()))
            if character[1:] == "?":
                parts.append("?")
    return "".join(parts)
