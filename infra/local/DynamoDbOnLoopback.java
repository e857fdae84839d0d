// DynamoDB Local's own launcher listens on every interface, and has no flag against that.
import com.amazonaws.services.dynamodbv2.local.main.ServerRunner;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.server.ServerConnector;

public class DynamoDbOnLoopback {
  public static void main(String[] args) throws Exception {
    var dynamoDb = ServerRunner.createServerFromCommandLineArgs(args);
    var field = dynamoDb.getClass().getDeclaredField("server");
    field.setAccessible(true);
    for (var connector : ((Server) field.get(dynamoDb)).getConnectors()) {
      ((ServerConnector) connector).setHost("127.0.0.1");
    }
    dynamoDb.start();
    dynamoDb.join();
  }
}
