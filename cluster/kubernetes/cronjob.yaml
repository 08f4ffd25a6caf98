# Runs a workflow every night on the cluster of cluster.yaml. Its inputs and output are in S3.
#   kubectl create configmap scalehsic --from-file=workflow.yaml --from-file=cluster/kubernetes.yaml
# To run it now: kubectl create job --from=cronjob/scalehsic scalehsic-now
apiVersion: batch/v1
kind: CronJob
metadata:
  name: scalehsic
spec:
  schedule: "30 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 6
      podFailurePolicy:
        rules:
          # An evicted driver carries on from its checkpoints. Bad input will not mend itself.
          - action: Ignore
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
          - action: FailJob
            onExitCodes: {containerName: driver, operator: In, values: [2]}
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: driver
              image: registry.example.org/scalehsic:0.1.0
              args: [run, /job/workflow.yaml, --cluster=/job/kubernetes.yaml, --log-format=json]
              envFrom:
                - secretRef: {name: scalehsic-s3}
              resources:
                requests: {cpu: "1", memory: 4G}
              volumeMounts:
                - {name: job, mountPath: /job, readOnly: true}
                - {name: tls, mountPath: /tls, readOnly: true}
          volumes:
            - name: job
              configMap: {name: scalehsic}
            - name: tls
              secret: {secretName: scalehsic-tls}
