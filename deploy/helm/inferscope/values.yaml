# The image, with its tag. Build it from the repository's Dockerfile, and push it to a registry that the cluster can read:
#   docker build -t registry.example.com/inferscope:0.2.0 . && docker push registry.example.com/inferscope:0.2.0
image: inferscope:0.2.0
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The namespaces to watch. Each gets a Role. With none, a ClusterRole lets inferscope watch them all.
# To see GPUs, include the namespace of the DCGM exporter, which is usually gpu-operator.
namespaces: []

# The address that people open, which links in alerts and sign-in through a provider need.
# With an Ingress, it defaults to the Ingress's address.
publicUrl: ""

persistence:
  size: 10Gi
  # Empty means the cluster's default storage class. SQLite needs a block device, so do not choose NFS.
  storageClass: ""

service:
  type: ClusterIP
  port: 8790

ingress:
  enabled: false
  className: ""
  host: ""
  # A path other than / becomes the server's base path.
  path: /
  # The Secret that holds the host's certificate. With one, the address starts with https.
  tlsSecret: ""
  annotations: {}

# The addresses or networks of proxies whose X-Forwarded-For header is believed, such as the Ingress controller's.
trustedProxies: []

# Sign-in through an OpenID Connect provider.
oidc:
  issuer: ""
  clientId: ""
  # An existing Secret, and the key in it that holds the client's secret.
  secretName: ""
  secretKey: client-secret
  adminGroups: []
  viewerGroups: []
  viewerDomains: []

# The text of a config file, for objectives, alerts and further endpoints. It goes into a ConfigMap, so name
# each secret in it by a variable, as in url = { env = "SLACK_URL" }. Keep its two caps below the volume's size.
config: |
  [retention]
  max_size = "7GiB"
  requests_max_size = "1GiB"

# Existing Secrets whose keys become environment variables.
envFromSecrets: []

extraArgs: []

resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 1Gi

# Remove the three ids where the cluster assigns its own, as OpenShift does.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
