//! Pure functions over waits: reasons, the wait-for graph, findings.
