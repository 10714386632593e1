import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;

/** Copies each file of ./tree durably, with a pool of six threads. */
class Store {
    static Void copy(Path path) throws Exception {
        var bytes = ByteBuffer.wrap(Files.readAllBytes(path));
        try (var out = FileChannel.open(Path.of(path + ".copy"), StandardOpenOption.CREATE, StandardOpenOption.WRITE)) {
            out.write(bytes);
            out.force(false);
        }
        return null;
    }

    public static void main(String[] words) throws Exception {
        var jobs = new ArrayList<Callable<Void>>();
        Files.walk(Path.of("tree")).filter(Files::isRegularFile).forEach(path -> jobs.add(() -> copy(path)));
        var pool = Executors.newFixedThreadPool(6);
        for (var done : pool.invokeAll(jobs)) {
            done.get();
        }
        pool.shutdown();
    }
}
