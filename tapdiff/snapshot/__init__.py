"""`tapdiff snapshot`: a capture as a folder of text for git.

`layout` says which calls share a file, and in what order. `ids` renames the ids in each file, and `folder` brings a
folder up to date. The files' own format is in `tap/snapshot/`.
"""
