# The init container gets the same image, GPUs and /dev/shm as the job, or it would judge another machine.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      initContainers:
        - name: preflight
          image: &image your-training-image
          command: [dsdoctor, check, --min-gpus, "2", --script, train.sh]
          resources: &resources
            limits: {nvidia.com/gpu: 2, memory: 64Gi}
          volumeMounts: &mounts
            - {name: shm, mountPath: /dev/shm}
      containers:
        - name: train
          image: *image
          command: [bash, train.sh]
          resources: *resources
          volumeMounts: *mounts
      volumes:
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 8Gi}
