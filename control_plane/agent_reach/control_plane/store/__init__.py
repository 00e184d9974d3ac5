"""Where the control plane keeps its state: one small interface, on etcd or on SQLite."""
