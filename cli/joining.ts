// What `connect` does besides for a cluster that the file does not list.
import { type Command, InvalidArgumentError } from "commander";
import { eksContextOf } from "../infra/cluster/eks-context.ts";
import type { Kubeconfig } from "../infra/cluster/kubeconfig/files.ts";
import { section } from "../shared/config/fields.ts";
import { STAND_IN, selects } from "../shared/config/groups.ts";
import { describeIssue } from "../shared/config/issues.ts";
import { clusterFields } from "../shared/config/schema.ts";
import { messageOf, UsageError } from "../shared/errors.ts";
import { admit, isDryRun, type Plan, planFor, runsOf } from "../shared/fleet/admission.ts";
import type { Member } from "../shared/fleet/members.ts";
import { type Labels, labelRequirements } from "../shared/kube/selector.ts";
import { accountOf } from "../shared/names.ts";
import { say, warn } from "../shared/terminal.ts";
import { some } from "../shared/text.ts";
import { identityOf } from "./aws-errors.ts";
import { type Target, withMembers } from "./target.ts";

/** A label and its value, or undefined to remove it. */
export type LabelChange = [key: string, value: string | undefined];

export interface JoinOptions {
  label?: LabelChange[];
  eks?: string;
  region?: string;
  account?: string;
  server?: string;
  tlsServerName?: string;
}

export const JOIN_FLAGS = ["label", "eks", "region", "account", "server", "tlsServerName"] as const;

export function withJoinOptions(command: Command): Command {
  return command
    .option(
      "--label <key=value>",
      "for a cluster that the file does not list: a label; repeat it for more",
      labelChanges,
    )
    .option("--eks <name>", "its name in EKS, if its kubeconfig does not say")
    .option("--region <region>", "its region, if not the deployment's")
    .option("--account <id>", "its AWS account, if not the deployment's")
    .option("--server <url>", "where functions reach its API server, if not where you do")
    .option("--tls-server-name <name>", "the name in the certificate at that address");
}

/** As for `kubectl label`: `key=value` sets one, and `key-` removes one. */
export function labelChanges(text: string, earlier: LabelChange[] = []): LabelChange[] {
  const parse = (term: string): LabelChange => {
    const [, key, value] = /^([^=]+)(?:=(.*)|-)$/s.exec(term) ?? [];
    try {
      if (!key) throw new Error("give KEY=VALUE, or KEY- to remove a label");
      labelRequirements({ matchLabels: { [key]: value ?? "" } });
      return [key, value];
    } catch (error) {
      throw new InvalidArgumentError(`${messageOf(error)}.`);
    }
  };
  return [...earlier, ...text.split(",").map(parse)];
}

export function relabelled(labels: Labels, changes: readonly LabelChange[]): Labels {
  const all = [...new Map([...Object.entries(labels), ...changes])];
  return Object.fromEntries(all.filter((label): label is [string, string] => label[1] !== undefined));
}

export function formatLabels(labels: Labels = {}): string {
  return Object.entries(labels)
    .map((label) => label.join("="))
    .sort()
    .join(",");
}

export const TAGS_ARE_LABELS = "it was discovered, so its labels are its AWS tags; change those";

/** Says what a change has stopped, since a mistyped label looks like any other. */
export function reportChange(name: string, before: Member | undefined, after: Member | undefined): void {
  const stopped = Object.keys(before?.runs ?? {}).filter((controller) => after?.frozen?.includes(controller));
  say(
    `${name}: has the labels ${formatLabels(after?.labels) || "(none)"}, and runs ${Object.keys(after?.runs ?? {}).join(", ") || "no controller"}`,
  );
  if (stopped.length > 0)
    warn(
      `${name}: no group gives it ${stopped.join(", ")} any more. Nothing was deleted, and the old labels bring that back`,
    );
  else if (after?.waiting) warn(`${name}: ${after.waiting.problem}; to fix: ${after.waiting.fix}`);
}

export class Joining {
  /** The deployment as it will be once the cluster has joined. */
  readonly target: Target;
  readonly #name: string;
  readonly #before: Member | undefined;
  readonly #member: Member;
  readonly #plan: Plan;

  private constructor(target: Target, name: string, member: Member, plan: Plan) {
    this.#name = name;
    this.#before = target.members.get(name);
    this.#member = member;
    this.#plan = plan;
    const members = new Map([...target.members, [name, { ...member, runs: runsOf(plan.wanted) }]]);
    this.target = { ...target, ...withMembers(target, members) };
  }

  /** Throws if the cluster may not join like this. It writes nothing. */
  static async of(target: Target, name: string, kubeconfig: Kubeconfig, options: JoinOptions): Promise<Joining> {
    const { groups = [] } = target.config;
    const before = target.members.get(name);
    if (before?.discovered && options.label) throw new UsageError(TAGS_ARE_LABELS);
    const labels = relabelled(before?.labels ?? {}, options.label ?? []);
    const seen = before || target.local ? undefined : eksContextOf(kubeconfig);
    const {
      eks = before?.eks ?? seen?.name,
      region = before?.region ?? seen?.region,
      account = seen?.account,
    } = options;
    const { server = before?.server, tlsServerName = before?.tlsServerName } = options;
    const fields = { eks, region, server, tlsServerName };
    const [issue] = section(clusterFields).safeParse({ name, ...fields }).error?.issues ?? [];
    if (issue || name === STAND_IN) throw new UsageError(issue ? describeIssue(issue).join() : "that name is reserved");
    const roleArn = account === undefined ? before?.roleArn : await roleIn(target, account, labels);
    const member = { joinedAt: Date.now(), runs: {}, ...before, ...fields, roleArn, labels };
    const plan = planFor(target.description, member);
    if (plan.refusal && (!before || JOIN_FLAGS.some((flag) => options[flag])))
      throw new Error(`${plan.refusal.problem}; ${plan.refusal.fix}`);
    if (!before && plan.groups.length === 0) {
      const selectors = some(groups.map(({ name, selector }) => `${name} (${selector})`));
      const advice = groups.length > 0 ? `the groups are ${selectors}` : "add one to the file, and deploy";
      throw new Error(`no deployed group selects the labels ${formatLabels(labels)}; ${advice}`);
    }
    return new Joining(target, name, member, plan);
  }

  get #acting(): string[] {
    return this.#plan.wanted.flatMap((offer) => (isDryRun(this.target.description, offer) ? [] : offer.controller));
  }

  /** Whether a controller would begin to act there that has not yet been asked for its objections. */
  get needsChecks(): boolean {
    return this.#acting.some((controller) => !this.#before?.checked?.includes(controller));
  }

  /** Makes the cluster known to the functions, so that they can try it. One that is new runs nothing, and blocks nobody. */
  async announce(isRotation: boolean): Promise<void> {
    const { eks, server, tlsServerName } = this.#member;
    const waiting = {
      problem: "outboard connect has not finished",
      fix: `run outboard connect --cluster ${this.#name} again`,
    };
    await this.#update((current) =>
      current && isRotation
        ? { ...current, eks, server, tlsServerName }
        : { ...this.#member, runs: {}, checked: undefined, waiting },
    );
  }

  /** Call this once every function has been seen to have its rights. */
  async admit(): Promise<void> {
    const { labels, region, roleArn } = this.#member;
    const passed = new Map(this.#plan.wanted.map((offer) => [offer, undefined]));
    const after = await this.#update((current = this.#member) => {
      const checked = [...new Set([...(current.checked ?? []), ...this.#acting])];
      const changed = { ...current, ...(!current.discovered && { labels }), region, roleArn, checked };
      return admit(this.target.description, this.#name, changed, passed);
    });
    reportChange(this.#name, this.#before, after);
  }

  #update(change: (member: Member | undefined) => Member) {
    return this.target.memberStore.update(this.target.description, this.#name, change);
  }
}

/** Undefined for the deployment's own account. Joining never widens IAM, so any other needs a role that a group names. */
async function roleIn(target: Target, account: string, labels: Labels): Promise<string | undefined> {
  const selecting = (target.config.groups ?? []).filter(({ selector }) => selects(selector, { labels }));
  const role = selecting.flatMap(({ accounts }) => accounts).find((arn) => accountOf(arn) === account);
  if (role || selecting.length === 0 || (!target.local && (await identityOf(target)).account === account)) return role;
  throw new Error(
    `the account ${JSON.stringify(account)} is not among those of the group ${some(selecting.map(({ name }) => name))}; ` +
      "add a role there to the group's accounts, and deploy",
  );
}
