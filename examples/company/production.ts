import { Stack, Stage } from "aws-cdk-lib";
import { SnsAction } from "aws-cdk-lib/aws-cloudwatch-actions";
import { Port, SecurityGroup, Vpc } from "aws-cdk-lib/aws-ec2";
import { Key } from "aws-cdk-lib/aws-kms";
import { RetentionDays } from "aws-cdk-lib/aws-logs";
import { Topic } from "aws-cdk-lib/aws-sns";
import { StringParameter } from "aws-cdk-lib/aws-ssm";
import type { Construct } from "constructs";
import { defineConfig, Outboard, OutboardRemote } from "outboard-k8s";

const PLATFORM = { account: "111111111111", region: "eu-west-1" };
/** Each has one cluster, of that name. */
const WORKLOADS = {
  shop: { account: "222222222222", region: "eu-west-1" },
  data: { account: "333333333333", region: "us-east-2" },
};

const reach = ({ account, region }: typeof PLATFORM) => ({ region, roleArn: `arn:aws:iam::${account}:role/outboard` });

export class Production extends Stage {
  readonly outboard: Outboard;

  constructor(scope: Construct, id: string) {
    super(scope, id);

    // What the company has already.
    const security = new Stack(this, "Security", { env: PLATFORM });
    const key = new Key(security, "Key", { enableKeyRotation: true });
    const onCall = new Topic(security, "OnCall", { masterKey: key, enforceSSL: true });

    const platform = new Stack(this, "Platform", { env: PLATFORM });
    const vpc = Vpc.fromVpcAttributes(platform, "Vpc", {
      vpcId: "vpc-0123456789abcdef0",
      availabilityZones: ["eu-west-1a", "eu-west-1b"],
      privateSubnetIds: ["subnet-0123456789abcdef0", "subnet-0123456789abcdef1"],
      privateSubnetRouteTableIds: ["rtb-0123456789abcdef0", "rtb-0123456789abcdef1"],
    });
    const apiServers = SecurityGroup.fromSecurityGroupId(platform, "ApiServers", "sg-0123456789abcdef0");

    const podCidrs = { network: "production", clusterCidrs: ["10.128.0.0/12"] };
    const config = defineConfig({
      tokenLifetime: "14d",
      clusters: [
        // Only CloudFormation will know this name.
        { name: "tools", eks: StringParameter.valueForStringParameter(platform, "/clusters/tools/name"), balancer: {} },
        { name: "shop", ...reach(WORKLOADS.shop), podCidrs, cloudNodes: {}, routes: {}, nodeCache: {} },
        { name: "data", ...reach(WORKLOADS.data), podCidrs, cloudNodes: {} },
      ],
    });

    this.outboard = new Outboard(platform, "Outboard", {
      config,
      vpc,
      // The subnets have a NAT, which the other region needs. These keep the busiest calls off it.
      vpcEndpoints: ["dynamodb", "sqs"],
      encryptionKey: key,
      alarmTopic: onCall,
      logRetention: RetentionDays.ONE_YEAR,
    });
    this.outboard.connections.allowTo(apiServers, Port.tcp(443), "From Outboard");

    for (const [name, env] of Object.entries(WORKLOADS)) {
      const stack = new Stack(this, name, { env });
      // The bus has to admit the account before a rule there may name it.
      stack.addStackDependency(platform);
      const { alarms } = new OutboardRemote(stack, "Outboard", { config, clusters: [name], home: PLATFORM });
      const team = Topic.fromTopicArn(stack, "Team", stack.formatArn({ service: "sns", resource: "on-call" }));
      for (const alarm of alarms) alarm.addAlarmAction(new SnsAction(team));
    }
  }
}
