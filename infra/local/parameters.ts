import { json, type Service, unmodelled } from "./call.ts";

/** Parameter Store, in memory only. */
export function parametersService(parameters: Map<string, string>): Service {
  return (call) => {
    const { Name, Value, Names = [] } = call.input as { Name: string; Value: string; Names?: string[] };
    const [known, InvalidParameters] = [true, false].map((exists) =>
      Names.filter((name) => parameters.has(name) === exists),
    );
    switch (call.operation) {
      case "GetParameters":
        return json({
          Parameters: known?.map((name) => ({ Name: name, Value: parameters.get(name) })),
          InvalidParameters,
        });
      case "GetParametersByPath": {
        const below = [...parameters].filter(([name]) => name.startsWith(`${call.input.Path}/`));
        return json({ Parameters: below.map(([Name, Value]) => ({ Name, Value })) });
      }
      case "PutParameter":
        parameters.set(Name, Value);
        return json({ Version: 1 });
      case "DeleteParameters":
        for (const name of Names) parameters.delete(name);
        return json({ DeletedParameters: known, InvalidParameters });
      default:
        return unmodelled(call);
    }
  };
}
