# Workers with probes, scaled on queue lag. The scaling needs KEDA, and a Prometheus that scrapes annotated pods.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop-worker
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: shop-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shop-worker}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9808"
    spec:
      terminationGracePeriodSeconds: 35  # longer than --shutdown-timeout, which is 25 s
      containers:
        - name: worker
          image: registry.example.com/shop:1.0
          command: [potatoq-sa, -A, "shop:queue", worker]
          args: [--processes=2, --log-format=json, --health-host=0.0.0.0, --health-port=9808]
          envFrom:
            - secretRef: {name: shop}  # DATABASE_URL
          ports:
            - {name: health, containerPort: 9808}
          resources:
            requests: {cpu: "2", memory: 512Mi}
          startupProbe:
            httpGet: {path: /livez, port: health}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: health}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 5
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: shop-worker
spec:
  scaleTargetRef: {name: shop-worker}
  minReplicaCount: 1  # the workers report the lag and fire the schedules, so one must stay
  maxReplicaCount: 10
  triggers:
    - type: prometheus
      metricType: Value
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        # max, since every worker reports the same lag. More workers don't help a paused queue.
        query: max(potatoq_queue_lag_seconds{app="shop"} unless potatoq_queue_paused == 1)
        threshold: "30"
