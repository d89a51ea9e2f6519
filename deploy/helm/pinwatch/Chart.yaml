apiVersion: v2
name: pinwatch
description: Finds, reports and prevents Temporal workflows stranded on a deleted worker version
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
keywords: [temporal, worker-versioning]
