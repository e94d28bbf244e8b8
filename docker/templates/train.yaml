kind: distributed
apiVersion: v1.0
spec:
  infrastructure:
    kind: infrastructure
    type: dataScienceJob
    apiVersion: v1.0
    spec:
      displayName: train
      shapeName: VM.GPU.A10.1
      blockStorageSize: 100
      projectId: ocid1.datascienceproject.oc1..yours
      compartmentId: ocid1.compartment.oc1..yours
      subnetId: ocid1.subnet.oc1..yours
  cluster:
    kind: @FRAMEWORK@
    apiVersion: v1.0
    spec:
      image: "@image"
      # For the results. Without it, dtrain makes a bucket in the compartment.
      # workDir: oci://bucket@namespace/train
      main:
        name: main
        replicas: 1
      worker:
        name: worker
        replicas: 1
  runtime:
    kind: python
    apiVersion: v1.0
    spec:
      entryPoint: train.py
      args:
        - --steps
        - 200
      env:
        - name: PYTHONUNBUFFERED
          value: 1
