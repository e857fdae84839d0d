// Which policies hold for a call, by the credentials that it is signed with.
import { policyOf } from "../../shared/aws/policy.ts";
import type { Config } from "../../shared/config/schema.ts";
import { randomId } from "../../shared/ids.ts";
import { kebab } from "../../shared/names.ts";
import { whereEnabled } from "../../shared/sdk/definition.ts";
import { controllersOf } from "../controllers/registry.ts";
import { clusterRules } from "../stack/access.ts";
import { ACCOUNT, type Call, type Reply } from "./call.ts";
import type { Principal, Statement } from "./iam.ts";
import type { Template } from "./template.ts";

export class Sessions {
  readonly #template: Template;
  readonly #config: Config;
  readonly #byKey = new Map<string, Principal>();

  constructor(template: Template, config: Config) {
    this.#template = template;
    this.#config = config;
  }

  of({ accessKey }: Call): Principal | undefined {
    return this.#byKey.get(accessKey);
  }

  /** A role of the template is assumed here. For any other, `forward()` gives the credentials. */
  async assumeRole(call: Call, forward: () => Reply | Promise<Reply>): Promise<Reply> {
    const role = String(call.input.RoleArn);
    const own = role.startsWith(`arn:aws:iam::${ACCOUNT}:`) ? this.#template.policyOf(role) : [];
    const reply = own.length > 0 ? madeUpCredentials() : await forward();
    const [, key] = /<AccessKeyId>(.*?)</.exec(reply.body) ?? [];
    const session: Statement[][] = call.input.Policy ? [JSON.parse(String(call.input.Policy)).Statement] : [];
    const policies = [...(own.length > 0 ? [own] : this.#declaredFor(call.caller, role)), ...session];
    if (key) this.#byKey.set(key, { role, policies, isRemote: own.length === 0 });
    return reply;
  }

  /** A cluster's role gets what the controller declares. What another role allows is not known here. */
  #declaredFor(caller: string, role: string): Statement[][] {
    return controllersOf(this.#config).flatMap((registered) => {
      const clusters = whereEnabled(registered.controller, this.#config).filter(
        ({ cluster }) => cluster.roleArn === role,
      );
      const applies = kebab(registered.controller.name) === caller && clusters.length > 0;
      return applies ? [policyOf(clusterRules(registered, clusters)).Statement] : [];
    });
  }
}

function madeUpCredentials(): Reply {
  const expiration = new Date(Date.now() + 3600_000).toISOString();
  const fields = `<AccessKeyId>local-${randomId()}</AccessKeyId><SecretAccessKey>local</SecretAccessKey><Expiration>${expiration}</Expiration>`;
  const body = `<AssumeRoleResponse><AssumeRoleResult><Credentials>${fields}</Credentials></AssumeRoleResult></AssumeRoleResponse>`;
  return { status: 200, headers: { "content-type": "text/xml" }, body };
}
