name: outboard

x-pods: &pods
  clusterCidrs: [10.128.0.0/12]
  network: prod # Clusters on one network never overlap.

vpc:
  id: vpc-0123456789abcdef0
  subnetIds: [subnet-0123456789abcdef0, subnet-0123456789abcdef1]

clusters:
  - name: east
    context: east
    server: https://api.east.internal.example.com
    podCidrs: *pods
    cloudNodes:
    routes:
    nodeCache:

  - name: west
    context: west
    region: us-west-2
    roleArn: arn:aws:iam::111111111111:role/outboard-remote
    podCidrs: *pods
    cloudNodes:

  - name: apps
    context: apps
    eks: apps
    events: both
    balancer:

multiClusterService:
  hub: east
  members: [east, west]
