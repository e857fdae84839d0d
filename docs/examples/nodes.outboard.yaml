clusters:
  - name: east
    kubeconfig: ./east.kubeconfig
    cloudNodes:
      clusterId: prod-east
      ipFamilies: [ipv4, ipv6]
      deleteGracePeriod: 10m
    nodeCache:
      webhook:
        url: https://example.com/hook
        signingSecret: { name: outboard-webhook }
      dynatrace: { namespace: dynatrace }
  # Its instances are in another account and region than the stack.
  - name: west
    kubeconfig: ./west.kubeconfig
    region: eu-west-1
    roleArn: arn:aws:iam::222222222222:role/outboard
    cloudNodes:
    nodeCache:
