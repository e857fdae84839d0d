apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: multiclusterservices.networking.karmada.io
spec:
  group: networking.karmada.io
  scope: Namespaced
  names:
    kind: MultiClusterService
    listKind: MultiClusterServiceList
    plural: multiclusterservices
    singular: multiclusterservice
    shortNames: [mcs]
    categories: [karmada-io]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          description: Makes the Service of the same namespace and name available across clusters.
          type: object
          required: [spec]
          properties:
            apiVersion: { type: string }
            kind: { type: string }
            metadata:
              type: object
              properties:
                name:
                  type: string
                  maxLength: 63
                  pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
            spec:
              type: object
              required: [types]
              properties:
                types:
                  description: How the Service is exposed. Outboard acts on CrossCluster and ignores LoadBalancer.
                  type: array
                  items:
                    type: string
                    maxLength: 12
                    enum: [CrossCluster, LoadBalancer]
                  x-kubernetes-validations:
                    - rule: "!('CrossCluster' in self && 'LoadBalancer' in self)"
                      message: choose CrossCluster or LoadBalancer, not both
                    - rule: self == oldSelf
                      message: types cannot be changed
                ports:
                  description: Accepted, but filters nothing. Every port of the Service is exposed.
                  type: array
                  maxItems: 100
                  items:
                    type: object
                    required: [port]
                    properties:
                      name:
                        type: string
                        maxLength: 63
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$
                      port: { type: integer, format: int32, minimum: 1, maximum: 65535 }
                  x-kubernetes-validations:
                    - rule: self.all(p, !has(p.name) || p.name == '' || self.exists_one(q, has(q.name) && q.name == p.name))
                      message: port names must be unique
                providerClusters:
                  description: The clusters whose endpoints are shared. Empty means every member.
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties:
                      name:
                        type: string
                        maxLength: 48
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                consumerClusters:
                  description: The clusters that receive those endpoints. Empty means every member.
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties:
                      name:
                        type: string
                        maxLength: 48
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                serviceProvisionClusters:
                  description: Deprecated. Stands in for an empty providerClusters.
                  type: array
                  items: { type: string }
                serviceConsumptionClusters:
                  description: Deprecated. Stands in for an empty consumerClusters.
                  type: array
                  items: { type: string }
                range:
                  description: Deprecated. Stands in for providers or consumers that no other field names.
                  type: object
                  properties:
                    clusterNames:
                      type: array
                      items: { type: string }
            status:
              type: object
              properties:
                conditions:
                  description: ServiceApplied and EndpointSliceDispatched. A false one names the failing clusters.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: { type: string, maxLength: 316 }
                      status: { type: string, enum: ["True", "False", Unknown] }
                      reason:
                        type: string
                        minLength: 1
                        maxLength: 1024
                        pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      message: { type: string, maxLength: 32768 }
                      lastTransitionTime: { type: string, format: date-time }
                      observedGeneration: { type: integer, format: int64, minimum: 0 }
                loadBalancer:
                  description: Left to whichever controller serves the LoadBalancer type.
                  type: object
                  properties:
                    ingress:
                      type: array
                      maxItems: 1000
                      x-kubernetes-list-type: atomic
                      items:
                        type: object
                        properties:
                          ip:
                            type: string
                            maxLength: 45
                            x-kubernetes-validations:
                              - rule: self == '' || isIP(self)
                                message: must be an IP address
                          hostname:
                            type: string
                            maxLength: 253
                            pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                            x-kubernetes-validations:
                              - rule: "!isIP(self)"
                                message: must be a DNS name, not an IP address
                          ipMode: { type: string }
                          ports:
                            type: array
                            x-kubernetes-list-type: atomic
                            items:
                              type: object
                              required: [port, protocol, error]
                              properties:
                                port: { type: integer, format: int32 }
                                protocol: { type: string }
                                error: { type: string, maxLength: 316 }
