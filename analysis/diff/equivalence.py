"""Every way in which two calls may differ and still mean the same. Any other difference is a change."""

from enum import Enum, auto

from tapdiff.tap.model import Item, Part


class Same(Enum):
    """The equivalences. All commands share them, but for the last three, which an `Equivalence` decides."""

    # Any value
    SPELLING = auto()  # each protocol's own name or shape for it; `instructions`, system and developer; image/jpg
    DEFAULT = auto()  # one side states what the other's omission means
    EMPTY = auto()  # an empty text, list, object or message, or a count of zero, where the other side has none
    FLOAT32 = auto()  # a number that passed through single precision
    WHITE_SPACE = auto()  # around a text, inside JSON, or between the words of a tool's description
    # Settings
    SECOND_NAME = auto()  # one value under two names: both output limits, or `user` and a field that replaced it
    NO_TOOLS = auto()  # a setting about tools, where a side offers none
    ALL_TOOLS = auto()  # a tool choice that names every tool says no more than `auto` or `required`
    ALWAYS_ON = auto()  # a request for usage, where the other protocol always reports it
    THINKING = auto()  # the same thinking switch, effort and budget, in another protocol's fields
    # Tools
    SCHEMA_SPELLING = auto()  # $ref written out, anyOf as a type list, const as enum, the order of a set, a title
    NAMESPACE = auto()  # a namespace on one side only, whether or not the other has it in the tool's name
    CUSTOM_AS_FUNCTION = auto()  # a custom tool's free text as the one argument of a function
    SECRET = auto()  # both sides have a credential, which redaction may have replaced in different ways
    # Items
    REGROUPED = auto()  # texts that were joined or split
    WRAPPED_RESULT = auto()  # a result's text as the one member of an object
    RESULT_ATTACHMENT = auto()  # an attachment in a tool's result on one side, and in a user message on the other
    BOOKKEEPING = auto()  # what SDKs and gateways add for themselves, a response's times, an id or status on one side
    TOOL_DEFINITIONS = auto()  # tools that an item of the history defines, which are compared as tools
    # Responses
    FOLLOWS_FROM_ITEMS = auto()  # a normal ending with tool calls, and one without
    RESTATED = auto()  # a token count that the other side's main counts imply
    # Decided by an `Equivalence`
    MASKED = auto()
    OPAQUE = auto()
    ID = auto()


class Equivalence:
    """What a command adds to the shared equivalences. This base class compares all content exactly, and no ids.

    Results are cached for each instance, so its answers must not change.
    """

    def mask(self, text: str) -> str:
        """Return the text without what may differ. Items are aligned by it."""
        return text

    def same_text(self, source: str, target: str) -> bool:
        """Return whether two unequal texts mean the same. It is asked about every string, in JSON too."""
        return self.mask(source) == self.mask(target)

    def same_reference(self, source: Part, target: Part) -> bool:
        """Return whether two attachments with unequal references are the same file."""
        return False

    def same_id(self, field: str, source: object, target: object) -> bool:
        """Return whether two unequal values that a server made up, such as ids, stand for the same thing."""
        return True

    def opaque(self, item: Item) -> bool:
        """Return whether only the item's presence counts. It is then aligned by its kind, role and tool."""
        return False

    def is_rewording(self, source: Item, target: Item) -> bool:
        """Return whether two messages in the same place are one that changed, and not one removed and one added."""
        return True


DEFAULT = Equivalence()
