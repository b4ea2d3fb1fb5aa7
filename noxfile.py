from compat.matrix.sessions import add_sessions

add_sessions("matrix.yaml")
