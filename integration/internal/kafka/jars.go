package kafka

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

//go:embed pom.xml
var pom []byte

// The version becomes part of a path and of a Maven coordinate.
var versionPattern = regexp.MustCompile(`^\d+\.\d+\.\d+$`)

// classpath returns the jars of one of Kafka's artifacts, which Maven downloads
// into the user's cache folder on first use. "name@test" stands for its test jar.
func classpath(ctx context.Context, artifact, version string) (string, error) {
	if !versionPattern.MatchString(version) {
		return "", fmt.Errorf("version is %q, want a release such as %s", version, DefaultVersion)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("finding a folder for the jars: %w", err)
	}
	dir := filepath.Join(cache, "sluice", artifact+"-"+version)
	if _, err := os.Stat(dir); err != nil {
		if err := download(ctx, artifact, version, dir); err != nil {
			return "", err
		}
	}
	return filepath.Join(dir, "*"), nil
}

// download fills dir by a rename, so that it is either whole or missing.
func download(ctx context.Context, artifact, version, dir string) error {
	if _, err := exec.LookPath("mvn"); err != nil {
		return fmt.Errorf("install Apache Maven (Debian: apt-get install maven) to download Kafka: %w", err)
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(dir), "download-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	if err := os.WriteFile(filepath.Join(work, "pom.xml"), pom, 0o600); err != nil {
		return err
	}
	jars := filepath.Join(work, "jars")
	name, classifier, _ := strings.Cut(artifact, "@")
	mvn := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet",
		"-Dkafka.artifact="+name, "-Dkafka.classifier="+classifier, "-Dkafka.version="+version, "-DoutputDirectory="+jars,
		"org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies")
	mvn.Dir = work
	if out, err := mvn.CombinedOutput(); err != nil {
		return fmt.Errorf("downloading org.apache.kafka:%s:%s with Maven: %w\n%s", artifact, version, err, out)
	}
	if err := os.Rename(jars, dir); err != nil {
		if _, missing := os.Stat(dir); missing != nil { // otherwise another process was first
			return err
		}
	}
	return nil
}
