package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const parallelConsumerVersion = "0.5.3.3"

//go:embed java
var javaSources embed.FS

// buildDriver compiles the Java driver in dir. It returns the command that runs
// it, and the JVM's name.
func buildDriver(ctx context.Context, dir string) (driver *exec.Cmd, jvm string, err error) {
	if err := os.CopyFS(dir, javaSources); err != nil {
		return nil, "", err
	}
	dir = filepath.Join(dir, "java")
	classpath := dir + string(filepath.ListSeparator) + filepath.Join(dir, "jars", "*")
	var output []byte
	for _, step := range [][]string{
		{
			"mvn", "--batch-mode", "--quiet", "-Dparallel-consumer.version=" + parallelConsumerVersion, "-DoutputDirectory=jars",
			"org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies",
		},
		{"javac", "-cp", classpath, "Driver.java"},
		{"java", "--version"},
	} {
		cmd := exec.CommandContext(ctx, step[0], step[1:]...)
		cmd.Dir = dir
		if output, err = cmd.Output(); err != nil {
			if exit, ok := errors.AsType[*exec.ExitError](err); ok {
				output = append(output, exit.Stderr...)
			}
			return nil, "", fmt.Errorf("building the Java driver, which needs Maven and a JDK of version 17 or later: %s: %w\n%s", step[0], err, output)
		}
	}
	jvm, _, _ = strings.Cut(string(output), "\n")
	return exec.Command("java",
		// Left to itself, the JVM would grow its heap to suit the machine rather
		// than the work, and its peak memory would say little.
		"-Xmx512m",
		"-XX:-UsePerfData", // a killed JVM would leave its file behind
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
		"-cp", classpath, "Driver",
	), jvm, nil
}
