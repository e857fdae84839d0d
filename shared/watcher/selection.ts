// From what many objects select to the few lists and watches that cover it. All of this is pure.
import type { KubeObject } from "../kube/resources.ts";
import { formatSelector, matches, type Requirement } from "../kube/selector.ts";

/** Keeps a request's URL within what servers and proxies take. */
const MAX_SELECTOR_LENGTH = 4000;

export interface Selection {
  /** Undefined for every namespace. */
  namespace: string | undefined;
  labels: Requirement[];
}

/** What to ask the server for, and the selections that it is asked for. It may send more than those. */
export interface Cover {
  namespace: string | undefined;
  labelSelector: string | undefined;
  selections: Selection[];
}

const valuesFor = ({ labels }: Selection, key: string) =>
  labels.find((each) => each.key === key && (each.operator === "In" || each.operator === "Equals"))?.values;

export function cover(selections: Selection[], streams: number): Cover[] {
  const byLabel: Cover[] = [];
  let rest = selections;
  while (rest.length > 0 && byLabel.length < streams) {
    const best = bestLabel(rest);
    // The last stream has to take all that is left.
    if (!best || (byLabel.length === streams - 1 && best.selections.length < rest.length)) break;
    byLabel.push(best);
    rest = rest.filter((each) => !best.selections.includes(each));
  }
  const byNamespace = [...Map.groupBy(rest, ({ namespace }) => namespace).values()];
  const groups = byNamespace.length <= streams - byLabel.length ? byNamespace : [rest];
  return [...byLabel, ...groups.map((group) => covering(group, undefined))];
}

/** The label that the most selections name values for, and of those the one that tells objects apart best. */
function bestLabel(selections: Selection[]): Cover | undefined {
  const keys = [...new Set(selections.flatMap(({ labels }) => labels.map(({ key }) => key)))].sort();
  const candidates = keys.map((key) => {
    const users = selections.filter((each) => valuesFor(each, key));
    const values = [...new Set(users.flatMap((each) => valuesFor(each, key) ?? []))].sort();
    const listed = formatSelector([{ key, operator: "In", values }]);
    return { variety: values.length, ...covering(users, listed.length <= MAX_SELECTOR_LENGTH ? listed : key) };
  });
  const [best] = candidates.sort((a, b) => b.selections.length - a.selections.length || b.variety - a.variety);
  return best?.selections.length ? best : undefined;
}

function covering(selections: Selection[], labelSelector: string | undefined): Cover {
  const namespaces = [...new Set(selections.map(({ namespace }) => namespace))];
  return { namespace: namespaces.length === 1 ? namespaces[0] : undefined, labelSelector, selections };
}

export function selectorOf(selections: Selection[]): (object: KubeObject) => boolean {
  const byNamespace = Map.groupBy(selections, ({ namespace }) => namespace);
  return ({ metadata }) =>
    [metadata.namespace, undefined].some((namespace) =>
      byNamespace.get(namespace)?.some(({ labels }) => matches(labels, metadata.labels)),
    );
}
