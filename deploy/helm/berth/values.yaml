image:
  # Build deploy/Dockerfile, push it to your registry, and name it here.
  repository: berth
  # By default, the chart's appVersion.
  tag: ""
  pullSecrets: []

server:
  enabled: true
  replicas: 2
  # Required. A Secret whose key `url` is the Postgres URL.
  databaseSecret: ""
  # A Secret whose key `access.yaml` is the access file. Its other keys are files beside that one, for `tokenFile`.
  accessSecret: ""
  # Without accessSecret, this must be true. Whoever can reach the Service is then an admin.
  allowUnauthenticated: false
  # A Secret with tls.crt, tls.key and ca.crt. The certificate must name <service>.<namespace>.svc.
  tlsSecret: ""
  # Accept client certificates signed by that ca.crt.
  clientCertificates: false
  # Whether pods' first address is IPv6.
  ipv6: false
  # A KubeSchedulerConfiguration, as text.
  config: ""
  # Where to send traces, such as http://collector:4317.
  otlpEndpoint: ""
  # More BERTH_* and OTEL_* variables, as a container's `env`.
  env: []
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []

agent:
  enabled: true
  # Berth's address. By default, this release's Service.
  server: ""
  # This cluster's name in Berth.
  cluster: default
  # One name, or several separated by commas.
  schedulerName: berth
  # One leads, and the others stand by.
  replicas: 2
  # With a class such as best-effort-atomic-scale-up.autoscaling.x-k8s.io, the agent asks the cluster autoscaler for
  # whole gangs. It may then create PodTemplates and annotate pods.
  provisioningClass: ""
  # The profile that decides its pods. By default, the one named as schedulerName.
  profile: ""
  # A Secret whose key `token` belongs to a caller with the role `agent`.
  tokenSecret: ""
  # A Secret whose key ca.crt signs Berth's certificate. By default, server.tlsSecret.
  caSecret: ""
  env: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []

# MultiKueue's external dispatcher, for a manager cluster. Its other values mean what the agent's do.
multikueue:
  enabled: false
  server: ""
  replicas: 2
  profile: ""
  # Its caller needs the role `scheduler` in the worker clusters.
  tokenSecret: ""
  caSecret: ""
  env: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
