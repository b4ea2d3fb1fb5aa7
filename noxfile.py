from compat.matrix.sessions import add_sessions

add_sessions("matrix.yaml")
add_sessions("sweeps/releases.yaml", tag="releases")
add_sessions("sweeps/model_types.yaml", tag="types")
