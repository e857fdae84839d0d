apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: balancers.balancer.x-k8s.io
spec:
  group: balancer.x-k8s.io
  scope: Namespaced
  names: { kind: Balancer, listKind: BalancerList, plural: balancers, singular: balancer }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
        scale:
          specReplicasPath: .spec.replicas
          statusReplicasPath: .status.replicas
          labelSelectorPath: .status.selector
      additionalPrinterColumns:
        - { name: Policy, type: string, jsonPath: .spec.policy.policyName }
        - { name: Desired, type: integer, jsonPath: .spec.replicas }
        - { name: Current, type: integer, jsonPath: .status.replicas }
        - { name: Fallback, type: integer, jsonPath: .status.fallbackReplicas }
        - { name: Unplaced, type: integer, jsonPath: .status.unplacedReplicas }
        - { name: Status, type: string, jsonPath: '.status.conditions[?(@.type=="Balancing")].reason' }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
        - { name: Selector, type: string, jsonPath: .status.selector, priority: 1 }
      schema:
        openAPIV3Schema:
          description: Spreads a number of replicas over several workloads, and adds to others when the pods of one do not start.
          type: object
          required: [spec]
          properties:
            apiVersion: { type: string }
            kind: { type: string }
            metadata: { type: object }
            spec:
              type: object
              required: [selector, targets, policy]
              properties:
                replicas:
                  description: The total to spread. If it is left out, the sum of the minimums is stored, or 1 if that is 0.
                  type: integer
                  format: int32
                  minimum: 0
                selector:
                  description: Must match every pod of every target. An autoscaler reads the metrics of these pods.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties: { type: string }
                    matchExpressions:
                      type: array
                      maxItems: 100
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: { type: string }
                          operator: { type: string, enum: [In, NotIn, Exists, DoesNotExist] }
                          values:
                            type: array
                            items: { type: string }
                        x-kubernetes-validations:
                          - rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                            message: In and NotIn need values; Exists and DoesNotExist take none
                targets:
                  description: The workloads to scale.
                  type: array
                  minItems: 2
                  maxItems: 128
                  x-kubernetes-validations:
                    - rule: self.all(a, self.exists_one(b, a.name == b.name))
                      message: each target needs a name of its own
                    # The version is no part of a workload's identity, so only the groups are compared.
                    - rule: >-
                        self.all(a, self.exists_one(b,
                        a.scaleTargetRef.name == b.scaleTargetRef.name && a.scaleTargetRef.kind == b.scaleTargetRef.kind &&
                        (has(a.scaleTargetRef.apiVersion) ? a.scaleTargetRef.apiVersion.find('.*/') : '') ==
                        (has(b.scaleTargetRef.apiVersion) ? b.scaleTargetRef.apiVersion.find('.*/') : '')))
                      message: two targets must not be the same workload
                  items:
                    type: object
                    required: [name, scaleTargetRef]
                    x-kubernetes-validations:
                      - rule: "!has(self.minReplicas) || self.minReplicas <= (has(self.maxReplicas) ? self.maxReplicas : 1000000000)"
                        message: minReplicas must not exceed maxReplicas
                    properties:
                      name:
                        description: What the policy calls this target.
                        type: string
                        minLength: 1
                        maxLength: 253
                      scaleTargetRef:
                        description: Any object with a scale subresource in the Balancer's namespace.
                        type: object
                        required: [kind, name]
                        properties:
                          apiVersion:
                            description: Only its group is used. Without it the core group is meant.
                            type: string
                            maxLength: 317
                          kind: { type: string, minLength: 1, maxLength: 63 }
                          name: { type: string, minLength: 1, maxLength: 253, pattern: "^[^/%]+$" }
                      minReplicas:
                        description: The target gets this many even if that exceeds the total. The default is 0.
                        type: integer
                        format: int32
                        minimum: 0
                      maxReplicas:
                        description: The target never gets more, not even for fallback. The default is 1000000000.
                        type: integer
                        format: int32
                        minimum: 0
                policy:
                  type: object
                  required: [policyName]
                  x-kubernetes-validations:
                    - rule: self.policyName != 'priority' || has(self.priorities)
                      message: the priority policy needs priorities
                    - rule: self.policyName != 'proportional' || has(self.proportions)
                      message: the proportional policy needs proportions
                  properties:
                    policyName: { type: string, enum: [priority, proportional] }
                    priorities:
                      type: object
                      required: [targetOrder]
                      properties:
                        targetOrder:
                          description: Target names. Each is filled to its maximum before the next gets more than its minimum.
                          type: array
                          minItems: 2
                          maxItems: 128
                          items: { type: string, maxLength: 253 }
                          x-kubernetes-validations:
                            - rule: self.all(a, self.exists_one(b, a == b))
                              message: a target may be listed only once
                    proportions:
                      type: object
                      required: [targetProportions]
                      properties:
                        targetProportions:
                          description: Weights by target name. A target without one gets only its minimum.
                          type: object
                          minProperties: 2
                          additionalProperties: { type: integer, format: int32, minimum: 0 }
                    fallback:
                      description: Adds replicas to other targets for pods that do not start in time.
                      type: object
                      required: [startupTimeoutSeconds]
                      properties:
                        startupTimeoutSeconds:
                          description: How long after its creation a pod may still be Pending.
                          type: integer
                          format: int32
                          minimum: 0
            status:
              type: object
              required: [replicas, selector]
              properties:
                replicas:
                  description: The Pending and Running pods of all targets, without those that are terminating.
                  type: integer
                  format: int32
                selector:
                  description: spec.selector in the syntax of kubectl.
                  type: string
                observedGeneration: { type: integer, format: int64, minimum: 0 }
                fallbackReplicas:
                  description: Replicas placed on top of the total, to stand in for blocked pods.
                  type: integer
                  format: int64
                unplacedReplicas:
                  description: Replicas that no target can take.
                  type: integer
                  format: int64
                nextStartupDeadline:
                  description: When the next pod that is still starting becomes blocked.
                  type: string
                  format: date-time
                targets:
                  type: array
                  items:
                    type: object
                    required: [name, desiredReplicas, replicas, blockedReplicas]
                    properties:
                      name: { type: string }
                      desiredReplicas: { type: integer, format: int32, description: What the policy gives this target. }
                      replicas: { type: integer, format: int32, description: Its Pending and Running pods. }
                      blockedReplicas:
                        { type: integer, format: int32, description: Those that missed the startup deadline. }
                conditions:
                  type: array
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
