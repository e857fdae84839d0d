/** AWS resources are named after the deployment, so that functions and the CLI find them with no lookup. */
export function resourceNames(deployment: string) {
  return {
    table: deployment,
    bus: deployment,
    function: (name: string) => `${deployment}-${kebab(name)}`,
    queue: (controller: string) => `${deployment}-${kebab(controller)}`,
    deadLetters: (controller: string) => `${deployment}-${kebab(controller)}-dead`,
    /** Dashboards are global, and one account may hold a deployment of this name in each region. */
    dashboard: (region: string) => `${deployment}-${region}`,
    /** A parameter's name may not start with "aws" or "ssm", as a deployment's may. */
    clusterParameter: (cluster: string) => `/outboard/${deployment}/clusters/${cluster}`,
    memberParameter: (cluster: string) => `/outboard/${deployment}/members/${cluster}`,
    identityParameter: (identity: string, cluster: string) =>
      `/outboard/${deployment}/identities/${kebab(identity)}/${cluster}`,
  };
}

/** On each function's role and log group, so that a trust policy or an operator's policy can name them all. */
export const DEPLOYMENT_TAG = "outboard.dev/deployment";

/** The watcher's name as a function, and as an identity in the clusters. */
export const WATCHER = "watcher";

/** A role in another account tells the functions that assume it apart by this. The CLI has no identity. */
export function sessionNameOf(identity: string | undefined): string {
  return identity ? `outboard-${kebab(identity)}` : "outboard";
}

export function kebab(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
}

/** How a marker names a deployment on AWS. */
export function awsOwner(account: string, region: string, deployment: string): string {
  return `aws/${account}/${region}/${deployment}`;
}

export function accountOf(arn: string | undefined): string | undefined {
  return arn?.split(":")[4];
}

/** The engine's own controller. It has no key, and runs everywhere. */
export const HEALTH_CONTROLLER = "clusters";
