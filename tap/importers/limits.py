"""How much an import takes on. docs/importing.md states these."""

MAX_FILE_BYTES = 2 << 30
MAX_UNPACKED_BYTES = 512 << 20  # of a compressed file
MAX_YAML_DEPTH = 200
MAX_ALIAS_BYTES = 256 << 20  # what a YAML file's aliases may repeat, in all
MOST_NAMED_ENTRIES = 20  # unreadable entries of one file; further ones are only counted
