"""The grammar of one expression."""

from lark import Lark, TextSlice, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from headrace.expressions.syntax import Access, Call, ExpressionError, Literal, Node, children

MAX_DEPTH = 100

_GRAMMAR = r"""
?value: NUMBER                                   -> number
      | STRING                                   -> string
      | CONSTANT                                 -> constant
      | OPEN (value ("," value)*)? "]"           -> array
      | NAME "(" (value ("," value)*)? ")"       -> call
      | value (DOT | QUESTION DOT?) PROPERTY     -> property
      | value QUESTION? DOT? OPEN value "]"      -> index

CONSTANT.2: /(true|false|null)\b/i
NAME: /[A-Za-z_]\w*/
PROPERTY: /[\w$@#][\w$@#-]*/
NUMBER: /[-+]?\d{1,400}(\.\d+)?([eE][-+]?\d{1,2})?/
STRING: /'[^']*(?:''[^']*)*'/
OPEN: "["
DOT: "."
QUESTION: "?"
%ignore /\s+/
"""


def _at(token: Token) -> int:
    return token.start_pos or 0


@v_args(inline=True)
class _Builder(Transformer[Token, Node]):
    def number(self, token: Token) -> Node:
        return Literal(_at(token), int(token) if token.lstrip("+-").isdigit() else float(token))

    def string(self, token: Token) -> Node:
        return Literal(_at(token), token[1:-1].replace("''", "'"))

    def constant(self, token: Token) -> Node:
        return Literal(_at(token), {"true": True, "false": False, "null": None}[token.lower()])

    def array(self, opening: Token, *items: Node) -> Node:
        return Call(_at(opening), "createArray", items)

    def call(self, name: Token, *arguments: Node) -> Node:
        return Call(_at(name), str(name), arguments)

    def property(self, target: Node, *tokens: Token) -> Node:
        name = tokens[-1]
        return Access(_at(name), target, Literal(_at(name), str(name)), tokens[0] == "?")

    def index(self, target: Node, *rest: Token | Node) -> Node:
        opening, key = rest[-2:]
        assert isinstance(opening, Token) and not isinstance(key, Token)
        return Access(_at(opening), target, key, rest[0] == "?")


_PARSER = Lark(_GRAMMAR, start="value", parser="lalr", transformer=_Builder())


def parse_expression(text: str, start: int, end: int) -> Node:
    """Parse ``text[start:end]``. Positions count from the start of the whole text."""
    try:
        node: Node = _PARSER.parse(TextSlice(text, start, end))  # type: ignore[assignment]
    except UnexpectedInput as error:
        ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        position = end if ended else error.pos_in_stream or start
        raise ExpressionError.at(text, position, _problem(text[position:end])) from None
    level = [node]
    for _ in range(MAX_DEPTH):
        if not (level := [child for parent in level for child in children(parent)]):
            return node
    problem = f"it is nested more than {MAX_DEPTH} deep. Split it up."
    raise ExpressionError.at(text, start, problem)


def _problem(rest: str) -> str:
    if not rest:
        return "it ends too soon. Close each bracket, and put text in single quotes."
    if rest[0] == "'" and rest.count("'") % 2:
        return "this text is never closed. Add a quote; inside text, write '' for one."
    if rest[0] in '"‘’“”':
        return f"found {rest[0]}, but text stands in plain single quotes."
    if rest[0] == "@":
        return "found @ inside an expression. Remove it: only the outermost call takes one."
    if rest[0] in "+-*/=<>!&|":
        return f"found {rest[0]}, but there are no operators. Use add(), equals() and the like."
    return f"did not expect {rest[0]} here. Check the commas, brackets and quotes before it."
