// What the manual's shorter examples take from the code around them.
declare const stack: import("aws-cdk-lib").Stack;
declare const cluster: import("aws-cdk-lib/aws-eks").ICluster;
declare const vpc: import("aws-cdk-lib/aws-ec2").IVpc;
declare const apiServers: import("aws-cdk-lib/aws-ec2").ISecurityGroup;
declare const key: import("aws-cdk-lib/aws-kms").IKey;
declare const onCall: import("aws-cdk-lib/aws-sns").ITopic;
declare const config: import("outboard-k8s").Config;
