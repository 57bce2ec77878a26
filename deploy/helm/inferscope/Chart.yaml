apiVersion: v2
name: inferscope
description: A self-hosted Activity view for the LLM inference endpoints of a cluster
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.25.0-0"
