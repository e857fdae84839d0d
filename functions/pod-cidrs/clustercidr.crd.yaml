apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustercidrs.networking.x-k8s.io
spec:
  group: networking.x-k8s.io
  scope: Cluster
  names:
    kind: ClusterCIDR
    listKind: ClusterCIDRList
    plural: clustercidrs
    singular: clustercidr
    shortNames: [cc]
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - { name: PerNodeHostBits, type: integer, jsonPath: .spec.perNodeHostBits }
        - { name: IPv4, type: string, jsonPath: .spec.ipv4 }
        - { name: IPv6, type: string, jsonPath: .spec.ipv6 }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          description: A pool of pod CIDRs for the Nodes that its selector matches.
          type: object
          required: [spec]
          properties:
            apiVersion: { type: string }
            kind: { type: string }
            metadata: { type: object }
            spec:
              type: object
              required: [perNodeHostBits]
              x-kubernetes-validations:
                - rule: self == oldSelf
                  message: spec cannot be changed; create another ClusterCIDR
                - rule: (has(self.ipv4) && size(self.ipv4) > 0) || (has(self.ipv6) && size(self.ipv6) > 0)
                  message: give ipv4, ipv6 or both
              properties:
                ipv4:
                  description: The IPv4 range to cut blocks from.
                  type: string
                  maxLength: 18
                  x-kubernetes-validations:
                    - rule: size(self) == 0 || (isCIDR(self) && cidr(self).ip().family() == 4)
                      message: must be an IPv4 CIDR such as 10.0.0.0/16
                ipv6:
                  description: The IPv6 range to cut blocks from.
                  type: string
                  maxLength: 49
                  x-kubernetes-validations:
                    - rule: size(self) == 0 || (isCIDR(self) && cidr(self).ip().family() == 6)
                      message: must be an IPv6 CIDR such as fd00:10::/56
                perNodeHostBits:
                  description: The host bits of each Node's block, in both families. 8 gives a /24 and a /120.
                  type: integer
                  format: int32
                nodeSelector:
                  description: A Node must meet every requirement of every term. Without it, the pool takes any Node.
                  type: object
                  x-kubernetes-map-type: atomic
                  required: [nodeSelectorTerms]
                  properties:
                    nodeSelectorTerms:
                      type: array
                      items:
                        type: object
                        properties:
                          matchExpressions: &requirements
                            type: array
                            items:
                              type: object
                              required: [key, operator]
                              properties:
                                key: { type: string }
                                operator: { type: string }
                                values: { type: array, items: { type: string } }
                          matchFields: *requirements
