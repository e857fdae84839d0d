clusters:
  - name: east
    kubeconfig: ./east.kubeconfig
    drain:
      lifecycleHooks: [drain]
      maxConcurrent: 20%
      waitForReplacement: 10m
      rebalance: drain
  # Its instances are in another account and region than the stack.
  - name: west
    kubeconfig: ./west.kubeconfig
    region: eu-west-1
    roleArn: arn:aws:iam::222222222222:role/outboard
    drain: {}
