# A scheduler and its workers, kept running by the Dask operator. First:
#   scalehsic certificate cluster.pem
#   kubectl create secret generic scalehsic-tls --from-file=cluster.pem
#   kubectl create secret generic scalehsic-s3 --from-env-file=s3.env
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: scalehsic
spec:
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: registry.example.org/scalehsic:0.1.0
          command: [dask, scheduler]
          args:
            - --protocol=tls
            - --port=8786
            - --tls-ca-file=/tls/cluster.pem
            - --tls-cert=/tls/cluster.pem
            - --no-dashboard
            - --dashboard-address=:8787
          env:
            # The operator cannot scale down unless this port answers. It serves only /health.
            - {name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES, value: '["distributed.http.health"]'}
            - {name: DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES, value: "10"}
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            tcpSocket: {port: tcp-comm}
          resources:
            requests: {cpu: "1", memory: 2G}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: scalehsic-tls}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: scalehsic
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 16
    spec:
      containers:
        - name: worker
          image: registry.example.org/scalehsic:0.1.0
          command: [dask, worker]
          args:
            - tls://scalehsic-scheduler:8786
            - --name=$(DASK_WORKER_NAME)
            - --tls-ca-file=/tls/cluster.pem
            - --tls-cert=/tls/cluster.pem
            - --nthreads=1
            - --memory-limit=0
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
            - --no-nanny
          envFrom:
            - secretRef: {name: scalehsic-s3}
          resources:
            requests: {cpu: "1", memory: 4G}
            limits: {memory: 4G}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: scalehsic-tls}
