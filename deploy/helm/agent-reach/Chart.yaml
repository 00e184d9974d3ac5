apiVersion: v2
name: agent-reach
description: A service mesh for AI agents, with its control plane, its etcd and its sidecar injector
type: application
version: 0.1.0
appVersion: "0.1.0"
# Native sidecars and the `sleep` hook are both on by default from 1.30.
kubeVersion: ">=1.30.0-0"
