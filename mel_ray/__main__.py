from mel_ray.cli.app import main

main()
