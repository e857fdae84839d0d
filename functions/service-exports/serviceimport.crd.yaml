apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: serviceimports.multicluster.x-k8s.io
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names:
    kind: ServiceImport
    listKind: ServiceImportList
    plural: serviceimports
    singular: serviceimport
    shortNames: [svcim, svcimport]
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns: &columns
        - { name: Type, type: string, jsonPath: .spec.type }
        - { name: IP, type: string, jsonPath: .spec.ips }
        - { name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status' }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema: &schema
        openAPIV3Schema:
          description: A Service that one or more clusters export. The controller writes it.
          type: object
          properties:
            apiVersion: { type: string }
            kind: { type: string }
            metadata: { type: object }
            spec:
              type: object
              required: [type, ports]
              properties:
                type:
                  description: ClusterSetIP has an address in this cluster. Headless has none.
                  type: string
                  enum: [ClusterSetIP, Headless]
                ports:
                  description: The union of the exporters' ports.
                  type: array
                  x-kubernetes-list-type: atomic
                  items:
                    type: object
                    required: [port]
                    properties:
                      name: { type: string }
                      protocol: { type: string }
                      appProtocol: { type: string }
                      port: { type: integer, format: int32 }
                ips:
                  description: One address for each entry of ipFamilies, in that order.
                  type: array
                  maxItems: 2
                  items: { type: string }
                ipFamilies:
                  type: array
                  maxItems: 2
                  items: { type: string }
                sessionAffinity: { type: string }
                sessionAffinityConfig:
                  type: object
                  properties:
                    clientIP:
                      type: object
                      properties:
                        timeoutSeconds: { type: integer, format: int32 }
                internalTrafficPolicy: { type: string }
                trafficDistribution: { type: string }
            status:
              type: object
              properties:
                clusters:
                  description: The clusters that export the Service.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [cluster]
                  items:
                    type: object
                    required: [cluster]
                    properties:
                      cluster:
                        type: string
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                conditions:
                  description: Ready.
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
    - name: v1alpha1
      served: true
      storage: false
      subresources:
        status: {}
      additionalPrinterColumns: *columns
      schema: *schema
