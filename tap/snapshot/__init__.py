"""The file format of a snapshot: calls as YAML for git. docs/snapshots.md describes it.

`calls` turns an exchange into a `SnapshotCall` and back, and leaves out what differs from run to run. `streams` does
the same for a stream's events. `yaml_writer` knows no API: it writes any JSON so that what repeats is there once.
Which calls share a file, and what their ids are called, is decided in `tapdiff/snapshot/`.
"""
