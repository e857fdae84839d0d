// A CDK token stands for a value that only CloudFormation will know. A function's files hold a placeholder for it,
// and its environment the value.

/** A string or a list that the CDK has encoded. */
export const holdsToken = (value: unknown): value is string => typeof value === "string" && /[$#]\{Token\[/.test(value);

export const variableOf = (index: number) => `OUTBOARD_VALUE_${index}`;
export const placeholderOf = (index: number) => `<${variableOf(index)}>`;

export function withValues(json: string, environment: Record<string, string | undefined>): string {
  return json.replace(/<(OUTBOARD_VALUE_\d+)>/g, (placeholder, variable: string) =>
    JSON.stringify(environment[variable] ?? placeholder).slice(1, -1),
  );
}
