apiVersion: v2
name: berth
description: A scheduling service for pods and gangs, and the agent that makes it a Kubernetes cluster's scheduler
type: application
version: 0.2.0
appVersion: 0.2.0
