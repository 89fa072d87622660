"""Child processes as calls. `popen_seam` attaches; `launch` says which children are steps."""
