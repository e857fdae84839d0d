/** AWS resources are named after the deployment, so that functions and the CLI find them with no lookup. */
export function resourceNames(deployment: string) {
  return {
    table: deployment,
    bus: deployment,
    function: (job: string) => `${deployment}-${kebab(job)}`,
    queue: (controller: string) => `${deployment}-${kebab(controller)}`,
    deadLetters: (controller: string) => `${deployment}-${kebab(controller)}-dead`,
    /** Roles are global, and one account may hold a deployment of this name in each region. */
    eksRole: (region: string) => `${deployment}-${region}-eks`,
    secret: (cluster: string) => `${deployment}/clusters/${cluster}/credential`,
  };
}

export function kebab(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
}

/** How a marker names a deployment on AWS. */
export function awsOwner(account: string, region: string, deployment: string): string {
  return `aws/${account}/${region}/${deployment}`;
}

export function localOwner(deployment: string): string {
  return `local/${deployment}`;
}

export function accountOf(arn: string | undefined): string | undefined {
  return arn?.split(":")[4];
}
