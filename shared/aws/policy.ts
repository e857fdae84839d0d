export interface IamRule {
  actions: string[];
  resources: string[];
  conditions?: Record<string, Record<string, string | string[]>>;
  /** For `clusterIam`: the function's own role does not get the right. It is used through a narrower session policy. */
  inSession?: boolean;
  /** Tells cdk-nag why a resource has a wildcard. */
  whyWildcard?: string;
}

/** The environment variable with the ARN of the role that holds a controller's `inSession` rights. */
export const SESSION_ROLE = "OUTBOARD_SESSION_ROLE";

export function policyOf(rules: readonly IamRule[]) {
  const Statement = rules
    .filter(({ resources }) => resources.length > 0)
    .map(({ actions, resources, conditions }) => ({
      Effect: "Allow",
      Action: actions,
      Resource: [...new Set(resources)],
      Condition: conditions,
    }));
  return { Version: "2012-10-17", Statement };
}
