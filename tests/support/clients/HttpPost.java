import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;

/**
 * Usage: HttpPost URL KEY CONTENT_TYPE
 *
 * <p>Posts its input twice with Java's default client, which asks for an upgrade to HTTP/2. The
 * second request reuses the connection. Prints a line with the status and body of each reply.
 */
public class HttpPost {
  public static void main(String[] arguments) throws Exception {
    HttpClient client = HttpClient.newHttpClient();
    HttpRequest request =
        HttpRequest.newBuilder(URI.create(arguments[0]))
            .header("Authorization", "Bearer " + arguments[1])
            .header("Content-Type", arguments[2])
            .timeout(Duration.ofSeconds(30))
            .POST(HttpRequest.BodyPublishers.ofByteArray(System.in.readAllBytes()))
            .build();
    for (int i = 0; i < 2; i++) {
      HttpResponse<String> reply = client.send(request, HttpResponse.BodyHandlers.ofString());
      System.out.println(reply.statusCode() + " " + reply.body().strip());
    }
    System.exit(0); // without waiting for the client's threads
  }
}
