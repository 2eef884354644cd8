# Requests with the header "x-llm-d-inference-objective: batch" give way to others. It needs llm-d's InferenceObjective CRD.
apiVersion: llm-d.ai/v1
kind: InferenceObjective
metadata:
  name: batch
spec:
  priority: -1
  poolRefs: [{name: chat}]
