apiVersion: v1
kind: ServiceAccount
metadata:
  name: crawler
  annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/crawler"}
---
apiVersion: v1
kind: Secret
metadata: {name: crawler}
stringData: {password: the-database-password}
---
apiVersion: v1
kind: Secret
metadata: {name: registry}
type: kubernetes.io/dockerconfigjson
stringData: {.dockerconfigjson: {{ quote .Values.dockerConfig }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: crawler}
data: {ca.crt: {{ quote .Values.ca }}}
