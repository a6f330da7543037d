# The service, scaled by KEDA on the backlog that "sluice serve" reads from Kafka.
# Put in your own images, brokers, topics and API. The images hold this example and cmd/sluice.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mailer
spec:
  selector:
    matchLabels: {app: mailer}
  template:
    metadata:
      labels: {app: mailer}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      # Above DRAIN_TIMEOUT plus 5 s.
      terminationGracePeriodSeconds: 30
      containers:
        - name: mailer
          image: registry.example/mailer:1
          env:
            - {name: KAFKA_BROKERS, value: "kafka.example:9092"}
            - {name: KAFKA_GROUP, value: mailer}
            - {name: KAFKA_TOPICS, value: orders}
            - {name: KAFKA_DEAD_LETTERS, value: orders-dead}
            - {name: TARGET_URL, value: "https://api.example/orders"}
            - {name: DRAIN_TIMEOUT, value: 20s}
            # Every pod in the cluster can then read /status. Put authentication or a
            # NetworkPolicy in front of it before you set SHOW_KEYS or ALLOW_ACTIONS.
            - {name: LISTEN_ADDRESS, value: ":9464"}
          ports:
            - {name: http, containerPort: 9464}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sluice-serve
spec:
  selector:
    matchLabels: {app: sluice-serve}
  template:
    metadata:
      labels: {app: sluice-serve}
    spec:
      containers:
        - name: serve
          image: registry.example/sluice:1
          args: [serve, --group=mailer, "--listen=:9466"]
          env:
            - {name: KAFKA_BROKERS, value: "kafka.example:9092"}
          ports:
            - {name: http, containerPort: 9466}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
---
# Have Prometheus scrape this as the job sluice-serve.
apiVersion: v1
kind: Service
metadata:
  name: sluice-serve
spec:
  selector: {app: sluice-serve}
  ports:
    - {name: http, port: 9466, targetPort: http}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: mailer
spec:
  scaleTargetRef: {name: mailer}
  # Run the service once before you let it go to 0: a group that has no commit cannot be read.
  minReplicaCount: 0
  # More members than partitions would have nothing to do.
  maxReplicaCount: 12
  fallback: {failureThreshold: 3, replicas: 2}
  triggers:
    # One member for every 2,000 records that more workers would help. Choose a few times
    # what one member handles in a second, since commits are a second behind.
    - type: metrics-api
      name: backlog
      metadata:
        url: http://sluice-serve.default.svc:9466/groups/mailer
        valueLocation: backlog
        targetValue: "2000"
    # Never more than one member for this, but that one stays while stuck records need retrying.
    - type: metrics-api
      name: remaining
      metadata:
        url: http://sluice-serve.default.svc:9466/groups/mailer
        valueLocation: remaining
        targetValue: "1000000000000"
