-- The endpoint of each workload that `serve --kubernetes` has found. It is stored so that workloads of
-- one name in two namespaces never swap histories, and so that one with no pods is still listed.
CREATE TABLE kubernetes_workloads (
    endpoint_id INTEGER PRIMARY KEY REFERENCES endpoints (id) ON DELETE CASCADE,
    namespace   TEXT NOT NULL,
    workload    TEXT NOT NULL,
    UNIQUE (namespace, workload)
) STRICT;
