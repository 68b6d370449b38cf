//! Steps that only a traced reference takes.
